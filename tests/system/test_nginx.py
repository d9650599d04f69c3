"""The shipped nginx configuration, in front of replicas on loopback."""

import contextlib
import http.server
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from daemon import PATIENCE, SOURCE, Daemon, eventually
from load import ONE_TOKEN, clients, long_stream

ADMITTED = 'catd_chunk_size_requests_total{chunk_size="4"}'


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Proxy:
    def __init__(self, folder, ports):
        self.port = free_port()
        self.url = f"https://localhost:{self.port}"
        self.certificate = str(folder / "certificate.pem")
        openssl = "openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out certificate.pem"
        names = "-subj /CN=localhost -addext subjectAltName=DNS:localhost"
        subprocess.run(f"{openssl} {names}".split(), cwd=folder, check=True, capture_output=True)

        site = (SOURCE / "docs/examples/nginx.conf").read_text()
        for old, new in {
            "listen 443": f"listen 127.0.0.1:{self.port}",
            "/etc/ssl/certs/llm.example.pem": "certificate.pem",
            "/etc/ssl/private/llm.example.key": "key.pem",
            **{f"192.0.2.{i + 1}:8080": f"127.0.0.1:{ports[i]}" for i in range(3)},
        }.items():
            assert old in site
            site = site.replace(old, new)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {}"
            f"http {{ access_log off; {paths}\n{site} }}"
        )
        self.process = subprocess.Popen(["nginx", "-e", "stderr", "-p", folder, "-c", "nginx.conf"])
        eventually(lambda: self.process.poll() is not None or is_listening(self.port), "nginx")

    def post(self, headers=None, path="/generate", **options):
        options |= {"headers": headers, "verify": self.certificate, "timeout": PATIENCE}
        return requests.post(self.url + path, json=ONE_TOKEN, **options)


@pytest.fixture
def stack():
    with contextlib.ExitStack() as exits:
        yield exits


@pytest.fixture
def proxy_to(stack, tmp_path):
    def start(*replicas):
        proxy = Proxy(tmp_path, [replica.port for replica in replicas])
        stack.callback(proxy.process.wait)
        stack.callback(proxy.process.terminate)
        return proxy

    return start


@pytest.fixture
def replica(stack):
    def start(port=0):
        daemon = Daemon("--threads", 1, listen=f"127.0.0.1:{port}")
        stack.callback(daemon.process.wait)
        stack.callback(daemon.process.kill)
        return daemon

    return start


@pytest.fixture
def stand_in(stack):
    """A replica that answers as `respond(handler)` does, for states that catd passes too fast."""

    def start(respond):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                respond(self)

        server = stack.enter_context(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        server.port = server.server_port
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return server

    return start


def test_requests_spread_and_a_conversation_stays(proxy_to, replica):
    replicas = [replica() for _ in range(3)]
    proxy = proxy_to(*replicas)
    for _ in range(10):
        assert proxy.post({"X-Conversation-Id": "one"}).ok
    assert sorted(each.metric(ADMITTED) for each in replicas) == [0, 0, 10]
    for _ in range(60):
        assert proxy.post().ok
    assert all(each.metric(ADMITTED) for each in replicas)


def test_the_playground_may_call_and_another_site_may_not(proxy_to, replica):
    proxy = proxy_to(*[replica()] * 3)
    assert proxy.post({"Origin": proxy.url}).status_code == 200
    assert proxy.post({"Origin": "https://other.example"}).status_code == 403


def test_a_stream_is_not_buffered(proxy_to, stand_in):
    received = threading.Event()

    def one_event_then_silence(handler):
        handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\ndata: 1\n\n")
        handler.wfile.write(b"data: 2\n\n" if received.wait(10) else b"data: late\n\n")

    lines = proxy_to(*[stand_in(one_event_then_silence)] * 3).post(stream=True).iter_lines(1)
    assert next(lines) == b"data: 1"
    received.set()
    assert b"data: 2" in lines


def test_a_429_moves_on_and_its_time_counts_against_the_budget(proxy_to, stand_in, replica):
    refusals = []

    def slow_refusal(handler):
        refusals.append(handler.path)
        time.sleep(0.2)
        handler.send_error(429)

    proxy = proxy_to(stand_in(slow_refusal), stand_in(slow_refusal), replica())
    while len(refusals) < 3:
        before = len(refusals)
        reply = proxy.post({"X-Latency-Budget-Ms": "60000"})
        assert reply.status_code == 200
        assert reply.json()["budget"]["elapsed_ms"] >= 195 * (len(refusals) - before)


def test_the_client_sees_the_429_when_all_are_busy(proxy_to, stand_in):
    proxy = proxy_to(*(stand_in(lambda handler: handler.send_error(429)) for _ in range(3)))
    assert [proxy.post().status_code for _ in range(5)] == [429] * 5


def test_killing_a_replica_loses_only_the_stream_that_it_was_sending(proxy_to, replica):
    replicas = [replica() for _ in range(3)]
    proxy = proxy_to(*replicas)
    conversation = {"X-Conversation-Id": "doomed"}
    stream = long_stream(proxy.url, headers=conversation, verify=proxy.certificate)
    next(stream)
    (victim,) = (each for each in replicas if each.metric("catd_steps_total"))
    with ThreadPoolExecutor(1) as pool:
        victim.process.send_signal(signal.SIGSTOP)
        unanswered = pool.submit(proxy.post, conversation)
        time.sleep(0.2)
        assert not unanswered.done()
        victim.process.kill()
        assert unanswered.result().status_code == 200
    with pytest.raises(requests.exceptions.ChunkedEncodingError):
        list(stream)
    with clients(proxy.post) as served:
        served.more(30)


def test_a_rolling_restart_loses_nothing(proxy_to, replica):
    replicas = [replica() for _ in range(3)]
    proxy = proxy_to(*replicas)
    stream = long_stream(proxy.url, verify=proxy.certificate)
    next(stream)
    with ThreadPoolExecutor(1) as pool, clients(proxy.post):
        rest = pool.submit(list, stream)
        for old in replicas:
            old.stop()
            new = replica(old.port)
            eventually(lambda new=new: new.metric(ADMITTED), "the new replica to get work")
    assert rest.result()[-1]["budget"]["outcome"] == "complete"
