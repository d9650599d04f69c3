#!/usr/bin/env python3
"""A long mixed load with disconnects and bad requests, against a daemon with a tiny model.

Fails on a 5xx, a wrong status, a greedy text that changes, a page or descriptor that is not
returned, or resident memory that grows. Time in which the machine was suspended does not count.
"""

import argparse
import collections
import contextlib
import http.client
import json
import random
import shutil
import socket
import struct
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from servers import HOST, Server, located, post_bytes, serving

TINY_MODEL = Path(__file__).resolve().parents[1] / "tests/data/families/llama3"
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content | trim }}\n{% endfor %}"
SAMPLES, WARM_SAMPLES, FLAT_MEGABYTES = 30, 5, 2.0


class RunningClock:
    """Seconds in which this process could run."""

    def __init__(self) -> None:
        self.lock, self.last = threading.Lock(), time.monotonic()
        self.seconds, self.pauses = 0.0, 0
        threading.Thread(target=self.beat, daemon=True).start()

    def beat(self) -> None:
        while True:
            self.now()
            time.sleep(0.1)

    def now(self) -> float:
        with self.lock:
            gap = time.monotonic() - self.last
            self.last += gap
            self.pauses += gap > 1
            self.seconds += 0 if gap > 1 else gap
            return self.seconds


@dataclass(frozen=True)
class Request:
    kind: str
    data: bytes
    statuses: tuple[int, ...] = (200,)  # none if the client leaves
    repeats: bool = False  # the same request always gives the same text


def prompt(draw: random.Random) -> str:
    """Mostly short. A long one shares its start with others, and is long enough to fold."""
    size = draw.choice([700, 300, 150]) if draw.random() < 0.15 else draw.randrange(1, 60)
    return (f"Document {draw.randrange(6)} é. " * 50)[:size] + str(draw.randrange(4))


def generation(draw: random.Random, **options: object) -> bytes:
    options = {"max_tokens": draw.randrange(1, 24), "stream": draw.random() < 0.5} | options
    dialect = draw.randrange(4)
    if dialect == 0:
        body = {"inputs": prompt(draw), "parameters": options, "stream": options["stream"]}
        return post_bytes("/generate", body)
    if dialect == 1:
        messages = [{"role": "user", "content": prompt(draw)}]
        return post_bytes("/v1/chat/completions", {"messages": messages, "stop": "e", **options})
    prompts = [prompt(draw) for _ in range(draw.choice([1, 1, 1, 3]))]
    scores = {"logprobs": 2, "echo": True} if draw.random() < 0.1 else {}
    return post_bytes("/v1/completions", {"prompt": prompts, **scores, **options})


def bad_request(draw: random.Random) -> Request:
    data, status = draw.choice(
        [
            (post_bytes("/generate", b'{"inputs": "\xff'), 400),
            (post_bytes("/generate", b"[" * 100), 413),
            (post_bytes("/nowhere", {}), 404),
            (post_bytes("/generate", {"inputs": "a" * 5000}), 422),
            (post_bytes("/generate", {"inputs": "a", "latency_budget": 5}), 422),
            (post_bytes("/v1/completions", {"prompt": [1, 99999]}), 422),
            (post_bytes("/v1/chat/completions", {"messages": [{"role": "king"}]}), 422),
            (b"GET /info HTTP/1.1\r\nOrigin: https://other.example\r\n\r\n", 403),
            (b"POST / HTTP/1.1\r\nContent-Length: many\r\n\r\n", 400),
        ]
    )
    return Request("bad", data, (status,))


def draw_request(draw: random.Random) -> Request:
    lot = draw.uniform(0, 100)
    if lot < 15:
        options = {"max_new_tokens": 12, "chunk_size": draw.choice([1, 4, 32])}
        body = {"inputs": prompt(draw), "parameters": options}
        return Request("greedy", post_bytes("/generate", body), repeats=True)
    if lot < 35:
        return Request("no budget", generation(draw, chunk_size=draw.choice([None, 2, 16])))
    if lot < 55:
        field = draw.choice(["latency_budget_ms", "first_token_budget_ms"])
        budget = {field: 10 ** draw.uniform(-1, 2), "max_tokens": draw.choice([8, 8, 100])}
        return Request("budget", generation(draw, **budget), (200, 422, 429))
    if lot < 65:
        return Request("leaves", generation(draw, max_tokens=200, ignore_eos=True), ())
    if lot < 70:
        whole = generation(draw)
        return Request("cut short", whole[: draw.randrange(len(whole))], ())
    if lot < 85:
        return bad_request(draw)
    if lot < 85.3:
        large = post_bytes("/tokenize", {"prompt": "a word " * draw.randrange(1000, 60_000)})
        return Request("large", large, draw.choice([(200,), ()]))
    if lot < 92:
        return Request("other", post_bytes("/estimate", {"inputs": prompt(draw)}))
    path = draw.choice(["/health", "/info", "/metrics", "/v1/models", "/"])
    return Request("other", f"GET {path} HTTP/1.1\r\n\r\n".encode())


class Client:
    def __init__(self, server: Server, draw: random.Random) -> None:
        self.server, self.draw = server, draw
        self.kept: collections.deque[socket.socket] = collections.deque()
        self.texts: dict[bytes, str] = {}
        self.counts: collections.Counter[str] = collections.Counter()

    def burst(self, requests: list[Request]) -> None:
        """Sends them all before it reads a reply, so that they share steps and fight for pages."""
        with contextlib.ExitStack() as stack:
            links = [self.connect(stack) for _ in requests]
            for link, request in zip(links, requests, strict=True):
                link.sendall(request.data)
            pairs = sorted(zip(links, requests, strict=True), key=lambda pair: pair[1].statuses)
            for link, request in pairs:
                (self.read if request.statuses else self.leave)(link, request)

    def connect(self, stack: contextlib.ExitStack) -> socket.socket:
        if self.kept:
            return stack.enter_context(self.kept.popleft())
        return stack.enter_context(socket.create_connection((HOST, self.server.port), timeout=60))

    def leave(self, link: socket.socket, request: Request) -> None:
        time.sleep(self.draw.choice([0, 0.001]))
        reset = self.draw.random() < 0.5
        link.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", reset, 0))
        link.close()
        self.counts[request.kind] += 1

    def read(self, link: socket.socket, request: Request) -> None:
        reply = http.client.HTTPResponse(link)
        reply.begin()
        body = reply.read()
        right = reply.status in request.statuses
        if right and reply.getheader("X-Chunk-Size") and b"/estimate" not in request.data:
            right = b'"outcome":"complete"' in body or b'"outcome":"deadline"' in body
        if right and request.repeats:
            text = json.loads(body)["generated_text"]
            right = self.texts.setdefault(request.data, text) == text
        if not right:
            sys.exit(f"a wrong reply to {request.data[:999]!r}:\n{reply.status} {body[-999:]!r}")
        self.counts[f"{request.kind}: {reply.status}"] += 1
        if not reply.will_close and len(self.kept) < 8:
            self.kept.append(link.dup())

    def hang_up(self) -> None:
        while self.kept:
            self.kept.pop().close()


def apply_load(client: Client, minutes: float, rate: float) -> list[float]:
    """Returns the daemon's resident megabytes at even intervals."""
    clock, sent, resident = RunningClock(), 0, list[float]()
    while len(resident) < SAMPLES:
        pauses = clock.pauses
        time.sleep(max(0, sent / rate - clock.now()))
        requests = [draw_request(client.draw) for _ in range(client.draw.choice([1, 4, 12, 48]))]
        sent += len(requests)
        try:
            client.burst(requests)
        except (OSError, http.client.HTTPException):
            clock.now()
            if clock.pauses == pauses:  # a long one runs out the time-outs of both sides
                raise
            client.counts["bursts broken by a pause"] += 1
        if clock.now() >= 60 * minutes * (len(resident) + 1) / SAMPLES:
            resident.append(client.server.megabytes("VmRSS"))
            print(f"{clock.now():6.0f} s {sent:8} requests {resident[-1]:7.1f} MB", flush=True)
        if clock.pauses != pauses:
            client.hang_up()
    client.hang_up()
    return resident


def holdings(server: Server) -> dict[str, float]:
    metrics = server.metrics()
    held = {name: value for name, value in metrics.items() if name.startswith("catd_sequences")}
    held["cache bytes"] = metrics["catd_cache_used_bytes"]
    time.sleep(0.5)  # for that request's own connection to close
    held["descriptors"] = len(list(Path(f"/proc/{server.pid}/fd").iterdir()))
    return held


def soak(server: Server, arguments: argparse.Namespace) -> list[str]:
    """Returns what is wrong."""
    before, client = holdings(server), Client(server, random.Random(arguments.seed))
    resident = apply_load(client, arguments.minutes, arguments.rate)
    for _ in range(80):  # an upload that was cut short may stay until its time-out
        if (after := holdings(server)) == before:
            break
    metrics = server.metrics()
    outcomes = {name: int(value) for name, value in metrics.items() if "outcome=" in name}
    for name, count in [*sorted(client.counts.items()), *outcomes.items()]:
        print(f"{count:8} {name}")
    third = (SAMPLES - WARM_SAMPLES) // 3
    growth = min(resident[-third:]) - min(resident[WARM_SAMPLES : WARM_SAMPLES + third])
    print(f"Resident memory grew by {growth:.1f} MB after the warm-up. Still held: {after}")
    faults = [name for name, value in metrics.items() if 'status="5' in name and value]
    faults += [f"held before: {before}"] * (after != before)
    return faults + ["resident memory is not flat"] * (growth > FLAT_MEGABYTES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--catd", type=located, required=True, help="the program")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--rate", type=float, default=60, help="requests a second")
    parser.add_argument("--threads", default="1")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for file in TINY_MODEL.iterdir():
            shutil.copyfile(file, Path(folder, file.name))
        Path(folder, "chat_template.jinja").write_text(TEMPLATE)
        command = [arguments.catd, "serve", "--model", folder, "--cache-dir", folder]
        command += ["--threads", arguments.threads, "--listen", HOST + ":{port}"]
        with serving(command) as server:
            faults = soak(server, arguments)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
