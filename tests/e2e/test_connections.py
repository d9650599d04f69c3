"""HTTP itself: limits, careless clients, and stopping."""

import contextlib
import http.client
import json
import os
import resource
import select
import signal
import socket
import struct
import subprocess
import time

import pytest
from daemon import TINY_CAT, eventually, program, real_model
from wire import ENDLESS, raw_post, read_reply, refusal, sequences, tgi

MIB = 1 << 20


def test_routes_and_methods(tiny):
    assert "/nowhere" in refusal(tiny.get("/nowhere"), 404)
    reply = tiny.get("/generate")
    assert (reply.status_code, reply.headers["Allow"]) == (405, "POST, OPTIONS")
    assert tiny.get("//v1/models/").json()["object"] == "list"
    assert tiny.session.head(tiny.url + "/health").status_code == 200
    compressed = tiny.post("/generate", tgi(), headers={"Content-Encoding": "gzip"})
    assert "gzip" in refusal(compressed, 415)


def test_a_body_is_json_whatever_its_type(tiny):
    data = b"\xef\xbb\xbf" + json.dumps(tgi(), indent=1).replace("\n", "\r\n").encode()
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert "generated_text" in tiny.ok("/generate", None, data=data, headers=headers)


@pytest.mark.parametrize(
    "head",
    [
        "POST /generate HTTP/1.1\nhost: LOCALHOST\ncontent-length: {size}\n\n",
        "POST /generate HTTP/1.0\r\nCONTENT-LENGTH: {size}\r\nContent-Encoding: Identity\r\n\r\n",
        "POST /generate HTTP/1.1\r\nContent-Length: {size}\r\nExpect: 100-Continue\r\n\r\n",
        "POST /generate HTTP/1.1\r\nTransfer-Encoding: Chunked\r\n\r\n{size:X}\r\n",
    ],
)
def test_headers_work_in_any_letter_case_and_line_end(tiny, head):
    body = json.dumps(tgi())
    with tiny.connect() as connection:
        end = "\r\n0\r\n\r\n" * ("Chunked" in head)
        connection.sendall((head.format(size=len(body)) + body + end).encode())
        text = json.loads(read_reply(connection).data)["generated_text"]
    assert text == tiny.ok("/generate", tgi())["generated_text"]


def test_the_header_limit(tiny):
    assert tiny.get("/health", headers={"Cookie": "a" * 12_000}).ok
    with tiny.connect() as connection:
        connection.sendall(raw_post("/generate", tgi(), "Cookie: " + "a" * 33_000))
        assert read_reply(connection).status == 431


def test_one_connection_serves_refusals_streams_and_replies(tiny):
    with tiny.connect() as connection:
        for path, status in [("/no", 404), ("/generate_stream", 200), ("/generate", 200)] * 2:
            connection.sendall(raw_post(path, tgi()))
            assert read_reply(connection).status == status


def test_pipelined_requests_are_all_answered(tiny):
    with tiny.connect() as connection:
        last = raw_post("/generate", tgi(), "Connection: close")
        connection.sendall(raw_post("/generate_stream", tgi()) * 2 + last)
        assert connection.makefile("rb").read().count(b'"outcome":"complete"') == 3


def test_the_body_limit(tiny):
    padded = json.dumps(tgi()).encode().ljust(8 * MIB)
    assert tiny.post("/generate", data=padded).status_code == 200
    assert "8388608" in refusal(tiny.post("/generate", data=padded + b" "), 413)
    assert "8388608" in refusal(tiny.post("/generate", data=iter([padded, padded])), 413)
    assert "deeper" in refusal(tiny.post("/generate", data=b"[" * 100_000), 413)
    assert "at least" in refusal(tiny.post("/generate", tgi("a" * MIB)))


@pytest.mark.parametrize("header", [f"{1 << 40}", f"{9 * MIB}\r\nExpect: 100-continue"])
def test_a_huge_body_is_refused_unsent(tiny, header):
    with tiny.connect() as connection:
        connection.sendall(f"POST / HTTP/1.1\r\nContent-Length: {header}\r\n\r\n".encode())
        assert read_reply(connection).status == 413


def test_unfinished_uploads_hold_bounded_memory(tiny):
    head = f"POST / HTTP/1.1\r\nContent-Length: {8 * MIB}\r\n\r\n".encode()
    large = json.dumps(tgi()).encode().ljust(8 * MIB)
    with contextlib.ExitStack() as stack:
        for _ in range(32):
            stack.enter_context(tiny.connect()).sendall(head + b" " * (7 * MIB))
            if tiny.post("/generate", data=large).status_code == 429:
                break
        else:
            pytest.fail("nothing was refused")
        assert tiny.post("/generate", tgi()).status_code == 200
    eventually(lambda: tiny.post("/generate", data=large).status_code == 200, "room")


def test_a_client_that_drips_or_idles_is_dropped(serve):
    daemon = serve("--receive-timeout", 0.3)
    with daemon.connect() as idle, daemon.connect() as dripping:
        dripping.sendall(b"POST /generate HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n")

        def drip_fails():
            try:
                dripping.sendall(b" ")
            except ConnectionError:
                return True

        eventually(drip_fails, "the connection to close")
        assert idle.recv(1) == b""


def send_and_never_read(daemon, stack, request):
    deaf = stack.enter_context(socket.socket())
    deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    deaf.connect(("127.0.0.1", daemon.port))
    deaf.sendall(request)
    deaf.recv(1, socket.MSG_PEEK)
    return deaf


def test_a_client_that_never_reads_is_dropped(serve):
    daemon = serve("--receive-timeout", 0.5)
    with contextlib.ExitStack() as stack:
        request = raw_post("/detokenize", {"tokens": [256] * 700_000})
        deaf = send_and_never_read(daemon, stack, request)
        daemon.wait_for_log("route=/detokenize")
        assert len(deaf.makefile("rb").read()) < 700_000 * len("<|endoftext|>")


def test_unread_replies_hold_bounded_memory(serve):
    daemon = serve("--receive-timeout", 3600)
    request = raw_post("/detokenize", {"tokens": [256] * 1_000_000})  # 13 MB, and 128 MiB is room
    with contextlib.ExitStack() as stack:
        oldest, second, *_ = [send_and_never_read(daemon, stack, request) for _ in range(11)]
        daemon.wait_for_log("route=/detokenize")
        with pytest.raises(http.client.IncompleteRead):
            read_reply(oldest)
        assert read_reply(second).data.endswith(b'"}\n')


def test_a_stream_that_is_read_late_is_whole(tiny):
    body = {**ENDLESS, "prompt": ["a"] * 32, "max_tokens": 250, "logprobs": 20, "stream": True}
    tokens = "catd_generated_tokens_total"
    goal = tiny.metric(tokens) + 32 * 250
    with contextlib.ExitStack() as stack:
        late = send_and_never_read(tiny, stack, raw_post("/v1/completions", body))
        eventually(lambda: tiny.metric(tokens) == goal, "every token")
        data = read_reply(late).data
    assert data.count(b"data: {") == 32 * 250 and data.endswith(b"data: [DONE]\n\n")


def test_a_stream_that_is_never_read_is_cancelled(serve):
    daemon = serve("--receive-timeout", 3600)
    body = {**ENDLESS, "prompt": ["a"] * 256, "max_tokens": 255, "logprobs": 20, "stream": True}
    with contextlib.ExitStack() as stack:
        send_and_never_read(daemon, stack, raw_post("/v1/completions", body))
        assert "outcome=cancelled" in daemon.wait_for_log("route=/v1/completions.*")[0]


def test_the_loop_sleeps_while_it_can_accept_no_more(serve):
    daemon = serve()
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (40, 40))
    with contextlib.ExitStack() as stack:
        for _ in range(60):
            stack.enter_context(daemon.connect()).sendall(b"POST /gen")
        eventually(lambda: len(os.listdir(f"/proc/{daemon.process.pid}/fd")) == 40, "the limit")
        eventually(daemon.sleeps, "the loop to sleep")


@pytest.mark.parametrize("reset", [False, True], ids=["close", "reset"])
@pytest.mark.parametrize("stream", [False, True], ids=["plain", "stream"])
@pytest.mark.parametrize("words", [1, 6000], ids=["decode", "prefill"])
def test_a_client_that_leaves_frees_its_work(real, words, stream, reset):
    cancelled = 'catd_requests_total{outcome="cancelled"}'
    before = real.metrics()
    prompt = f"{stream}{reset}" + " word" * words
    with real.connect() as connection:
        connection.sendall(
            raw_post("/v1/completions", {**ENDLESS, "prompt": prompt, "stream": stream})
        )
        progress = "catd_generated_tokens_total" if words == 1 else "catd_steps_total"
        eventually(lambda: real.metric(progress) > before[progress], "the request to run")
        assert real.get("/health").status_code == 200
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
    eventually(lambda: sequences(real) + real.metric("catd_cache_used_bytes") == 0, "its pages")
    assert real.metric(cancelled) == before[cancelled] + 1


def test_a_long_prompt_leaves_running_streams_their_turns(real):
    prompt = "New." + " word" * 7000
    with real.connect() as stream, real.connect() as long:
        stream.sendall(raw_post("/v1/completions", {**ENDLESS, "stream": True}))
        stream.recv(1)
        long.sendall(raw_post("/generate", tgi(prompt)))
        eventually(lambda: real.metric('catd_sequences{state="running"}') == 2, "its prefill")
        before = real.metrics()
        tokens = "catd_generated_tokens_total"
        eventually(lambda: real.metric(tokens) >= before[tokens] + 2, "the stream to go on")
        assert real.get("/health").ok
        assert not select.select([long], [], [], 0)[0], "the long prompt is over already"
    eventually(lambda: sequences(real) == 0, "both to end")


def test_the_queue_has_a_limit_and_clients_can_leave_it(real):
    many = {**ENDLESS, "prompt": [f"{i}" + " word" * 100 for i in range(256)]}
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(real.connect()) for _ in range(4)]
        for count, connection in enumerate(connections, 1):
            connection.sendall(raw_post("/v1/completions", {**many, "stream": count % 2 == 0}))
            eventually(lambda count=count: sequences(real) == 256 * count, "admission")
        refused = real.post("/generate", tgi())
        assert refused.status_code == 429 and int(refused.headers["Retry-After"]) > 0
        assert real.metric('catd_sequences{state="waiting"}') >= 512
        for connection in connections[2:]:
            connection.close()
        eventually(lambda: sequences(real) == 512, "the queued ones to go")
    eventually(lambda: sequences(real) + real.metric("catd_cache_used_bytes") == 0, "the pages")


@pytest.fixture
def descriptors():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return hard


@pytest.mark.usefixtures("descriptors")
def test_a_thousand_connections_and_256_streams(tiny):
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(tiny.connect()) for _ in range(1000)]
        eventually(lambda: tiny.metric("catd_connections") > 1000, "all to be accepted")
        for connection in connections[:256]:
            connection.sendall(raw_post("/generate_stream", tgi()))
        for connection in connections[:256]:
            assert b'"outcome":"complete"' in read_reply(connection).data


def test_a_connection_past_the_limit_waits_for_a_place(serve, descriptors):
    if descriptors < 4200:
        pytest.skip("too few file descriptors are allowed")
    daemon = serve("--receive-timeout", 3600)
    with contextlib.ExitStack() as stack:
        daemon.metrics()  # its connection stays open
        connections = [stack.enter_context(daemon.connect()) for _ in range(4095)]
        eventually(lambda: daemon.metric("catd_connections") == 4096, "all to be accepted")
        extra = stack.enter_context(daemon.connect())
        extra.sendall(raw_post("/generate", tgi()))
        eventually(daemon.sleeps, "the loop to sleep")
        assert daemon.metric("catd_prompt_tokens_total") == 0
        connections[0].close()
        assert read_reply(extra).status == 200


def test_an_inherited_unix_socket_is_served(tmp_path):
    path = str(tmp_path / "socket")
    as_systemd_does = 'LISTEN_FDS=1 LISTEN_PID=$$ exec "$@" 3<&0 </dev/null'
    command = ["sh", "-c", as_systemd_does, "sh", program(), "serve", "--model", TINY_CAT]
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as client:
        listener.bind(path)
        listener.listen()
        with subprocess.Popen(command, stdin=listener, stderr=subprocess.PIPE) as process:
            try:
                assert process.stderr.readline() == f"listening on unix:{path}\n".encode()
                client.connect(path)
                client.sendall(raw_post("/generate", tgi()))
                assert read_reply(client).status == 200
            finally:
                process.terminate()
            assert process.wait() == 0


def test_running_out_of_descriptors_is_survived(serve):
    daemon = serve()
    assert daemon.post("/generate", tgi("a" * 5000)).status_code == 422
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (40, 40))
    connections = [daemon.connect() for _ in range(100)]
    for connection in connections:
        connection.sendall(raw_post("/generate", tgi(max_new_tokens=1)))
    for connection in connections:
        with connection:
            assert read_reply(connection).status == 200


def test_time_in_the_backlog_counts(serve):
    daemon = serve()
    daemon.process.send_signal(signal.SIGSTOP)
    with daemon.connect() as connection:
        connection.sendall(raw_post("/generate", tgi()))
        time.sleep(0.2)
        daemon.process.send_signal(signal.SIGCONT)
        assert json.loads(read_reply(connection).data)["budget"]["elapsed_ms"] > 150


def test_the_clock_starts_at_the_first_byte_of_each_request(tiny):
    request = raw_post("/generate", tgi())

    def elapsed_ms(first, rest):
        connection.sendall(first)
        for _ in range(2):
            assert tiny.get("/health").ok  # so it has been seen
        time.sleep(0.1)
        start = time.monotonic()
        connection.sendall(rest)
        elapsed = json.loads(read_reply(connection).data)["budget"]["elapsed_ms"]
        return elapsed, 1e3 * (time.monotonic() - start)

    with tiny.connect() as connection:
        for _ in range(2):
            assert elapsed_ms(request[:1], request[1:])[0] >= 100
        elapsed, by_the_client = elapsed_ms(b"\r\n", request)  # left over from the last body
        assert elapsed < by_the_client + 50


def test_a_stop_finishes_what_has_begun(serve):
    daemon = serve()
    request = raw_post("/generate", tgi())
    with daemon.connect() as uploading, daemon.connect() as probe:
        uploading.sendall(request[:-1])
        for _ in range(2):
            probe.sendall(b"GET /health HTTP/1.1\r\n\r\n")
            assert read_reply(probe).status == 200
        daemon.process.send_signal(signal.SIGTERM)
        daemon.wait_for_log("stopping")
        probe.sendall(b"GET /health HTTP/1.1\r\n\r\n")
        assert read_reply(probe).status == 503
        uploading.sendall(request[-1:])
        reply = read_reply(uploading)
        assert (reply.status, reply.headers["Connection"]) == (200, "close")
        assert json.loads(reply.data)["budget"]["outcome"] == "complete"
    assert daemon.process.wait() == 0


def test_a_second_signal_cuts_the_drain_short(serve):
    daemon = serve("--chunk-sizes", 1, "--drain-timeout", 3600, model=real_model())
    with daemon.connect() as running, daemon.connect() as stalled:
        stalled.sendall(raw_post("/generate", tgi())[:-1])
        running.sendall(raw_post("/v1/completions", ENDLESS))
        eventually(lambda: daemon.metric("catd_generated_tokens_total"), "a token")
        daemon.process.send_signal(signal.SIGTERM)
        daemon.wait_for_log("stopping")
        daemon.process.send_signal(signal.SIGINT)
        body = json.loads(read_reply(running).data)
        assert body["choices"][0]["text"] and body["budget"]["outcome"] == "deadline"
        assert daemon.process.wait() == 0
