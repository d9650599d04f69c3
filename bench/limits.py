#!/usr/bin/env python3
"""What it costs to refuse a request past each limit, how time grows with the input below it, and
what careless clients do to the deadlines of others. The model needs a chat template."""

import argparse
import contextlib
import http.client
import resource
import socket
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from servers import HOST, Server, complete, located, post_bytes, processor_name, serving

MIB = 1 << 20
PROSE = "The old bridge over the Tay was opened in June 1878, and fell in a storm. "
COMPLETIONS = "/v1/completions"


def chat(count: int) -> dict[str, object]:
    return {"messages": [{"role": "user", "content": "Hello there"}] * count}


def prose(size: int) -> str:
    return PROSE * (size // len(PROSE))


def past_the_limits() -> dict[str, tuple[str, object]]:
    return {
        "a body of 9 MiB": ("/generate", b" " * (9 * MIB)),
        "8 MiB of nesting": ("/generate", b"[" * (8 * MIB)),
        "2 million values": (COMPLETIONS, {"prompt": [1] * 2_000_000}),
        "2 million objects": (COMPLETIONS, {"prompt": "a", "other": [{}] * 2_000_000}),
        "257 prompts": (COMPLETIONS, {"prompt": [prose(1000)] * 257}),
        "a million prompts": (COMPLETIONS, {"prompt": ["a"] * 1_000_000}),
        "65 stop strings": (COMPLETIONS, {"prompt": "a", "stop": ["b" * 1024] * 65}),
        "a million stop strings": (COMPLETIONS, {"prompt": "a", "stop": ["b"] * 1_000_000}),
        "60,000 messages": ("/v1/chat/completions", chat(60_000)),
        "a prompt of 7 MiB": (COMPLETIONS, {"prompt": prose(7 * MIB)}),
        "a prompt of 500,000 equal letters": (COMPLETIONS, {"prompt": "a" * 500_000}),
        "a million token ids": (COMPLETIONS, {"prompt": [1] * 1_000_000}),
        "7 MiB in 5 ms": (COMPLETIONS, {"prompt": [prose(28_000)] * 256, "latency_budget_ms": 5}),
    }


def below_the_limits(n: int) -> dict[str, tuple[str, object]]:
    """Each is ten times as large for ten times `n`."""
    return {
        "prose": ("/tokenize", {"prompt": prose(400_000 * n)}),
        "equal letters": ("/tokenize", {"prompt": "a" * 100_000 * n}),
        "spaces": ("/tokenize", {"prompt": " " * 100_000 * n}),
        "combining marks": ("/tokenize", {"prompt": "\u0301\u0323" * 25_000 * n}),
        "control tokens": ("/tokenize", {"prompt": "<|endoftext|>" * 30_000 * n}),
        "messages": ("/tokenize", chat(800 * n)),
        "token ids": ("/detokenize", {"tokens": [300] * 100_000 * n}),
        "unknown keys": ("/estimate", {"prompt": "a"} | {f"k{i}": 1 for i in range(10_000 * n)}),
        "prompts in a list": ("/estimate", {"prompt": [prose(4000)] * 25 * n, "max_tokens": 1}),
    }


def connect(server: Server) -> socket.socket:
    return socket.create_connection((HOST, server.port))


def timed(server: Server, request: bytes) -> tuple[int, float]:
    """The status, and the milliseconds from the request's first byte to the reply's last."""
    with connect(server) as link:
        start = time.perf_counter()
        link.sendall(request)
        reply = http.client.HTTPResponse(link)
        reply.begin()
        reply.read()
        return reply.status, 1e3 * (time.perf_counter() - start)


def median_ms(server: Server, request: bytes, is_right: Callable[[int], bool]) -> float:
    statuses, times = zip(*(timed(server, request) for _ in range(3)), strict=True)
    if not all(map(is_right, statuses)):
        sys.exit(f"status {statuses} for {request[:200]!r}")
    return float(statistics.median(times))


@contextlib.contextmanager
def peak_printed(server: Server) -> Iterator[None]:
    Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # resets the peak
    before = server.megabytes("VmRSS")
    yield
    time.sleep(0.1)
    peak, kept = server.peak_megabytes() - before, server.megabytes("VmRSS") - before
    print(f" {peak:.0f} | {kept:.0f} |", flush=True)


def measure_refusals(server: Server) -> None:
    print("\n| Refused | ms | More MB at the peak | and after |\n|---|---|---|---|")
    for name, request in past_the_limits().items():
        with peak_printed(server):
            ms = median_ms(server, post_bytes(*request), lambda status: 400 <= status < 500)
            print(f"| {name} | {ms:.1f} |", end="")


def measure_growth(server: Server) -> None:
    print("\n| Input | ms | Ten times as much | Ratio |\n|---|---|---|---|")
    small, large = below_the_limits(1), below_the_limits(10)
    for name in small:
        one, ten = (
            median_ms(server, post_bytes(*size[name]), lambda status: status == 200)
            for size in (small, large)
        )
        print(f"| {name} | {one:.1f} | {ten:.1f} | {ten / one:.1f} |", flush=True)


@contextlib.contextmanager
def drippers(server: Server) -> Iterator[None]:
    done = threading.Event()

    def drip(links: list[socket.socket]) -> None:
        while not done.is_set():
            for link in links:
                link.send(b" ")
                done.wait(1 / len(links))

    with contextlib.ExitStack() as stack:
        links = [stack.enter_context(connect(server)) for _ in range(1000)]
        for link in links:
            link.sendall(post_bytes("/generate", b" " * 60_000)[:-1000])
        thread = threading.Thread(target=drip, args=(links,))
        thread.start()
        stack.callback(thread.join)
        stack.callback(done.set)
        yield


@contextlib.contextmanager
def non_readers(server: Server) -> Iterator[None]:
    request = post_bytes("/detokenize", {"tokens": [0] * 1_000_000})
    with contextlib.ExitStack() as stack:
        for _ in range(24):
            link = stack.enter_context(connect(server))
            link.sendall(request)
            link.recv(1, socket.MSG_PEEK)
        yield


@contextlib.contextmanager
def vanishers(server: Server) -> Iterator[None]:
    request = post_bytes("/tokenize", {"prompt": "a" * (7 * MIB)})
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(connect(server)).sendall(request)
        time.sleep(0.2)
    yield


def sent_late(server: Server) -> int:
    """By over a millisecond, on the daemon's clock: the client may have to wait for a core."""
    metrics = server.metrics()
    in_time = metrics['catd_overshoot_seconds_bucket{le="0.001"}']
    return int(metrics["catd_overshoot_seconds_count"] - in_time)


def measure_crowds(command: list[str]) -> None:
    """Twenty requests in turn, each of which runs until its deadline of 100 ms."""
    print("\n| Beside | Refused | Latest, ms | Sent late | More MB at the peak | and after |")
    print("|---|---|---|---|---|---|")
    body = {"prompt": "a", "ignore_eos": True, "latency_budget_ms": 100, "padding": " " * 8000}
    crowds: dict[str, Callable[[Server], contextlib.AbstractContextManager[object]]] = {
        "nobody": contextlib.nullcontext,
        "1,000 clients that drip": drippers,
        "24 that leave large replies unread": non_readers,
        "8 that send 7 MiB of one letter and leave": vanishers,
    }
    for name, crowd in crowds.items():
        # A daemon each, or one crowd would reuse the memory of the last.
        with serving(command) as server, peak_printed(server), crowd(server):
            late = sent_late(server)
            replies = [timed(server, post_bytes(COMPLETIONS, body)) for _ in range(20)]
            refused = sum(status != 200 for status, _ in replies)
            latest, late = max(ms for _, ms in replies), sent_late(server) - late
            print(f"| {name} | {refused} | {latest:.1f} | {late} |", end="")


def measure_streams(server: Server) -> None:
    body: dict[str, object] = {"prompt": "Hello", "max_tokens": 8, "ignore_eos": True}
    with drippers(server):
        streams = complete(server, [body] * 256)
    whole = sum(stream.usage("completion_tokens") == 8 for stream in streams)
    print(f"\n{whole} of 256 streams at once were whole, beside 1,000 other connections.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--catd", type=located, required=True, help="the program")
    parser.add_argument("--model", type=located, required=True)
    arguments = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    print(processor_name())
    command = [arguments.catd, "serve", "--model", arguments.model, "--chunk-sizes", "1"]
    command += ["--listen", HOST + ":{port}"]
    with serving(command) as server:
        for measure in (measure_refusals, measure_growth, measure_streams):
            measure(server)
    measure_crowds(command)


if __name__ == "__main__":
    main()
