"""The API key, and what keeps other sites' pages out. Every request goes to the test's daemon."""

import base64
import hashlib
import re
import socket
import subprocess

import pytest
from daemon import PATIENCE, TINY_CAT, Daemon, program
from wire import refusal, tgi

KEY = "correct-horse-battery"
BEARER = {"Authorization": f"Bearer {KEY}"}
APP = "https://app.example"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    key_file = tmp_path_factory.mktemp("key") / "key"
    key_file.write_text(KEY + "\n")
    daemon = Daemon("--api-key-file", key_file, "--allow-origin", APP + "/")
    yield daemon
    daemon.stop()
    assert KEY not in daemon.log


def test_every_route_but_two_needs_the_key(guarded):
    paths = guarded.get("/openapi.json", headers=BEARER).json()["paths"]
    answered = {
        (method, path)
        for path, methods in [*paths.items(), ("/" + KEY, ["get"])]
        for method in methods
        if guarded.session.request(method, guarded.url + path).status_code != 401
    }
    assert answered == {("get", "/"), ("get", "/health")}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (BEARER, 200),
        ({"authorization": f"bearer  {KEY}"}, 200),
        ({"X-Api-Key": KEY}, 200),
        ({"X-Api-Key": KEY + " \t"}, 200),
        ({**BEARER, "Host": "llm.example"}, 200),
        ({"Authorization": f"Bearer {KEY[:-1]}"}, 401),
        ({"Authorization": f"Bearer {KEY}x"}, 401),
        ({"Authorization": f"Bearer {KEY.upper()}"}, 401),
        ({"Authorization": "Bearer "}, 401),
        ({"Authorization": KEY}, 401),
    ],
)
def test_only_the_whole_key_opens(guarded, headers, status):
    reply = guarded.post("/generate", tgi(), headers=headers)
    assert reply.status_code == status
    assert reply.headers.get("WWW-Authenticate") == ("Bearer" if status == 401 else None)


@pytest.mark.parametrize("origin", [APP, "null", "http://127.0.0.1:1", "http://localhost"])
def test_another_site_cannot_post(tiny, origin):
    reply = tiny.post("/generate", tgi(), headers={"Origin": origin, "Content-Type": "text/plain"})
    assert "--allow-origin" in refusal(reply, 403)
    assert "Access-Control-Allow-Origin" not in reply.headers


def test_the_own_page_and_allowed_ones_can(tiny, guarded):
    assert tiny.post("/generate", tgi(), headers={"Origin": tiny.url}).status_code == 200
    asks = {"Origin": APP, "Access-Control-Request-Headers": "authorization,x-chunk-size"}
    preflight = guarded.session.options(guarded.url + "/generate", headers=asks)
    assert preflight.status_code == 204
    assert preflight.headers["Access-Control-Allow-Headers"] == "authorization,x-chunk-size"
    reply = guarded.post("/generate_stream", tgi(), headers={**BEARER, "Origin": APP})
    assert reply.ok and reply.headers["Access-Control-Allow-Origin"] == APP
    longer = {**BEARER, "Origin": APP + ".other.example"}
    assert guarded.post("/generate", tgi(), headers=longer).status_code == 403


def test_a_rebound_name_is_refused(serve):
    daemon = serve("--allow-host", "llm.example")
    ours = ["localhost:1", "LOCALHOST.", "a.localhost", "[::1]:1", "192.0.2.1", "LLM.example:443"]
    others = ["other.example", "localhost.other.example", "127.0.0.1.other.example", "xlocalhost"]
    for host in ours + others:
        reply = daemon.post("/generate", tgi(), headers={"Host": host, "Origin": f"http://{host}"})
        assert reply.status_code == (200 if host in ours else 403), host


def failed_start(listen):
    command = [program(), "serve", "--model", TINY_CAT / "absent", "--listen", listen]
    result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode != 0 and result.stderr.count("\n") == 1
    return result.stderr


def test_the_address_is_checked_before_the_model():
    assert "--allow-no-key" in failed_start("0.0.0.0:0")
    assert "HOST:PORT" in failed_start("127.0.0.1:65536")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in failed_start(f"127.0.0.1:{taken.getsockname()[1]}")


@pytest.mark.parametrize(
    ("address", "is_loopback"),
    [("127.9.9.9", True), ("[::1]", True), ("[::ffff:127.0.0.1]", True), ("[::]", False)],
)
def test_loopback_in_any_spelling_needs_no_key(address, is_loopback):
    message = failed_start(address + ":0")
    if "cannot listen" in message:
        pytest.skip("the machine lacks this address")
    assert ("absent" if is_loopback else "--allow-no-key") in message


def test_the_page_may_run_only_its_own_code(tiny):
    reply = tiny.get("/")
    policy = reply.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    for kind in ("script", "style"):
        sources = re.findall(f"<{kind}[^>]*>(.*?)</{kind}>", reply.text, re.DOTALL)
        digests = [base64.b64encode(hashlib.sha256(text.encode()).digest()) for text in sources]
        allowed = " ".join(f"'sha256-{digest.decode()}'" for digest in digests)
        assert sources and f"{kind}-src {allowed}" in policy
