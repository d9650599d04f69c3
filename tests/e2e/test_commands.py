"""The command line: help, mistakes, generate, pull, and serve's configuration file."""

import os
import pty
import re
import signal
import subprocess

import pytest
from daemon import PATIENCE, SOURCE, TINY_CAT, program, real_model

ONE_TOKEN = {"inputs": "a", "parameters": {"max_new_tokens": 1}}


def catd(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "input": b""} | options
    return subprocess.run([program(), *map(str, arguments)], timeout=PATIENCE, **options)


def output(*arguments, **options):
    done = catd(*arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


def generate(*arguments, **options):
    return output("generate", "--model", TINY_CAT, "--max-new-tokens", 24, *arguments, **options)


def test_every_command_has_help_with_an_example():
    commands = re.findall(r"^  (\w+)  ", output("--help"), re.MULTILINE)
    assert {"serve", "generate", "pull"} <= set(commands)
    for command in commands:
        assert f"Example:\n  catd {command} " in output(command, "--help")


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["sevre"], 2, "unknown command 'sevre'"),
        (["serve"], 2, "--model"),
        (["serve", "--threads", "1\n2"], 2, "--threads: expected a whole number"),
        (["serve", "--config", "/no/such.conf"], 2, "/no/such.conf: No such file"),
        (["serve", "--model", "/no/model", "--listen", "127.0.0.1:0"], 1, "/no/model"),
        (["serve", "--model", TINY_CAT, "--api-key-file", "/dev/null"], 2, "key is empty"),
        (["pull", "/no/model"], 1, "/no/model"),
        (["generate", "--model", TINY_CAT], 1, "the prompt is empty"),
        (["generate", "--model", TINY_CAT, "--weights", "int3", "a"], 1, "int3"),
        (["generate", "--model", TINY_CAT, "--chunk-size", "5", "a"], 1, "chunk size"),
        (["generate", "--model", TINY_CAT, "--budget-ms", "0.001", "a"], 1, "too short"),
        (["generate", "--model", TINY_CAT, "a" * 300], 1, "256"),
    ],
)
def test_a_mistake_gets_one_line(arguments, status, cause):
    done = catd(*arguments)
    assert (done.returncode, done.stdout) == (status, b"")
    (line,) = done.stderr.decode().splitlines()
    assert line.startswith("catd: ") and cause in line


def test_generate_gives_what_the_daemon_gives(tiny):
    parameters = {"max_new_tokens": 24, "chunk_size": 8, "top_k": 20, "seed": 7}
    served = tiny.ok("/generate", {"inputs": "Once upon", "parameters": parameters})
    printed = generate("--chunk-size", 8, "--top-k", 20, "--seed", 7, "Once upon")
    assert printed == served["generated_text"] + "\n"


def test_a_prompt_on_standard_input_may_have_a_byte_order_mark():
    assert generate(input=b"\xef\xbb\xbfOnce upon") == generate("Once upon")


def test_sampling_differs_without_a_seed():
    assert generate("--temperature", 5, "a") != generate("--temperature", 5, "a")


def test_a_terminal_gets_no_control_characters():
    noise = ["--temperature", 100, "--seed", 1, "--max-new-tokens", 200, "a"]
    controls = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
    piped = generate(*noise)
    assert controls.search(piped)
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as reader, open(terminal, "wb") as writer:
        assert catd("generate", "--model", TINY_CAT, *noise, stdout=writer).returncode == 0
        expected = controls.sub("?", piped).replace("\n", "\r\n").encode()
        shown = b""
        while len(shown) < len(expected):
            shown += reader.read(4096)
    assert shown == expected


def test_a_full_disk_is_a_failure():
    with open("/dev/full", "wb") as full:
        done = catd("generate", "--model", TINY_CAT, "a", stdout=full)
    assert done.returncode == 1 and b"No space left" in done.stderr


def test_generate_chats_and_stops_at_its_deadline():
    model = ["generate", "--model", real_model(), "--chunk-size", 1]
    question = "What is the capital of France?"
    assert "Paris" in output(*model, "--chat", "--max-new-tokens", 16, question)
    endless = catd(*model, "--budget-ms", 1000, "1, 2, 3, 4, 5, 6,")
    assert endless.returncode == 0 and b"cut by the deadline" in endless.stderr


def test_pull_prints_the_folder_and_fits_unless_told_not_to(tmp_path):
    model = SOURCE / "tests/data/families/llama3"
    assert output("pull", model, "--cache-dir", tmp_path, "--chunk-sizes", 1) == f"{model}\n"
    assert os.listdir(tmp_path) == []
    assert output("pull", model, "--cache-dir", tmp_path) == f"{model}\n"
    assert os.listdir(tmp_path / "adapters")


def test_the_sample_configuration_shows_every_option(tmp_path):
    sample = re.sub(r"(?m)^#(?=\w)", "", (SOURCE / "systemd/catd.conf").read_text())
    options = set(re.findall(r"(?m)^  --(\S+)", output("serve", "--help"))) - {"config", "check"}
    assert set(re.findall(r"(?m)^(\S+) =", sample)) == options
    (tmp_path / "all.conf").write_text(sample)
    (tmp_path / "key").write_text("key")
    output(
        "serve", "--config", tmp_path / "all.conf", "--api-key-file", tmp_path / "key", "--check"
    )


def test_sighup_applies_a_good_file_and_ignores_a_bad_one(serve, tmp_path):
    config = tmp_path / "catd.conf"
    config.write_text(f"model = {TINY_CAT}\ndefault-budget-ms = 50000\n")
    daemon = serve("--config", config, "--max-budget-ms", 80000, model=None)

    def budget_after(text, logged):
        config.write_text(text)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_for_log(logged)
        return daemon.ok("/generate", ONE_TOKEN)["budget"]["latency_budget_ms"]

    assert daemon.ok("/generate", ONE_TOKEN)["budget"]["latency_budget_ms"] == 50000
    assert budget_after("default-budget-ms = 60000", "reloaded .*=60000") == 60000
    assert budget_after("default-budget-ms = 7\nmemory = lots", r"catd.conf:2: memory") == 60000
    assert budget_after("default-budget-ms = 7\nmax-chunk-size = 2", "old settings.*chunk") == 60000
    assert budget_after("max-budget-ms = 9", "reloaded .*=0 max-budget-ms=80000") == 80000
