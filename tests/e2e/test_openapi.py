"""openapi.json against the daemon: schemathesis makes requests from it, and checks the replies."""

import json
import os
import shutil
import subprocess
import sys

import jsonschema
import pytest
from daemon import SOURCE, TINY_CAT, Daemon
from wire import events, tgi

TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}:"
MESSAGES = [{"role": "user", "content": "a"}]
SCORED = {"max_tokens": 4, "top_logprobs": 2, "stream_options": {"include_usage": True}}


@pytest.fixture(scope="module")
def chatty(tmp_path_factory):
    model = shutil.copytree(TINY_CAT, tmp_path_factory.mktemp("chatty") / "model")
    model.chmod(0o700)
    (model / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE}))
    daemon = Daemon(model=model)
    yield daemon
    daemon.stop()


def test_schemathesis_finds_no_mismatch(chatty, tmp_path):
    command = [sys.executable, "-B", "-m", "schemathesis.cli", "run", chatty.url + "/openapi.json"]
    command += ["--checks=all", "--phases=examples,coverage,fuzzing", "--max-examples=15"]
    command += ["--generation-deterministic", "--suppress-health-check=all", "--no-color"]
    hooks = {"SCHEMATHESIS_HOOKS": "beyond_schema", "PYTHONPATH": str(SOURCE / "tests/e2e")}
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | hooks, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    # A run in which nearly everything is refused would show little.
    assert chatty.metric('catd_requests_total{outcome="complete"}') > 500


@pytest.mark.parametrize(
    ("path", "body", "plain", "streamed"),
    [
        ("/generate", tgi(top_n_tokens=2, seed=1), "GenerateReply", "GenerateEvent"),
        ("/v1/completions", {"prompt": "ab", "echo": True, "logprobs": 2}, "Completion", None),
        ("/v1/chat/completions", {"messages": MESSAGES}, "ChatCompletion", None),
    ],
)
def test_the_fullest_replies_match_their_schemas(chatty, path, body, plain, streamed):
    document = chatty.get("/openapi.json").json()

    def validate(value, name):
        schema = {"$ref": f"#/components/schemas/{name}", "components": document["components"]}
        jsonschema.Draft202012Validator(schema).validate(value)

    body = {**body, **SCORED, "first_token_budget_ms": 9e5}
    validate(chatty.ok(path, body), plain)
    for event in events(chatty.post(path, {**body, "stream": True})):
        if event != "[DONE]":
            validate(event, streamed or plain)
