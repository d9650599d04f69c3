"""Starts catd or a llama.cpp-like server for a benchmark, and times streamed completions.

The client shares the cores with the server, so while a reply arrives it only stamps and keeps the
bytes. They are read afterwards.
"""

import bisect
import contextlib
import http.client
import json
import re
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

HOST = "127.0.0.1"
START_SECONDS, SILENCE_SECONDS = 600, 600


@dataclass(frozen=True)
class Server:
    port: int
    pid: int

    def megabytes(self, field: str) -> float:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6

    def peak_megabytes(self) -> float:
        return self.megabytes("VmHWM")

    def metrics(self) -> dict[str, float]:
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port)) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        series = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in series}

    def budgeted_outcomes(self) -> Counter[str]:
        """How catd's requests ended. Exits if it served one that had no budget."""
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port)) as connection:
            connection.request("GET", "/metrics")
            metrics = connection.getresponse().read().decode()
        counts = re.findall(r'catd_requests_total\{outcome="(\w+)"\} ([1-9]\d*)', metrics)
        outcomes = Counter({name: int(count) for name, count in counts})
        served = outcomes["complete"] + outcomes["deadline"]
        if f"catd_overshoot_seconds_count {served}\n" not in metrics:
            sys.exit(f"some of the {served} requests that catd served had no budget")
        return outcomes


def processor_name() -> str:
    info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", info)
    family = re.search(r"cpu family\s*: (.*)", info)
    return f"{name[1]} (family {family[1]})" if name and family else "an unnamed processor"


def located(text: str) -> str:
    """Servers run in another folder. What is not a path here is a name, and stays."""
    return str(Path(text).absolute()) if Path(text).exists() else text


def is_healthy(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == http.HTTPStatus.OK
        except (OSError, http.client.HTTPException):
            return False


@contextlib.contextmanager
def serving(command: Sequence[str]) -> Iterator[Server]:
    """Runs the command, in which {port} stands for a free port, until the block ends."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    words = [word.replace("{port}", str(port)) for word in command]
    # The peers leave log files in their working folder.
    with tempfile.TemporaryDirectory() as folder, Path(folder, "output").open("w+b") as log:
        try:
            process = subprocess.Popen(words, stdout=log, stderr=log, cwd=folder)
        except OSError as error:
            sys.exit(f"{words[0]}: {error.strerror}")
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_healthy(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    output = log.read()[-2000:].decode(errors="replace")
                    sys.exit(f"{words[0]} did not start:\n{output}")
                time.sleep(0.05)
            yield Server(port, process.pid)
        finally:
            process.kill()
            process.wait()


@dataclass
class Stream:
    """A reply's bytes, and when each piece came, in seconds from the request."""

    data: bytearray = field(default_factory=bytearray)
    ends: list[int] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    def text_times(self) -> list[float]:
        """When each event that holds text came. Tokens that split a character share one."""
        starts = [match.end() for match in re.finditer(rb'"text": ?"(?!")', self.data)]
        return [self.times[bisect.bisect_left(self.ends, start)] for start in starts]

    def usage(self, name: str) -> int:
        counts = re.findall(rb'"%s": ?(\d+)' % name.encode(), self.data)
        if not counts:
            sys.exit(f"a reply has no {name}:\n{self.data[-2000:].decode(errors='replace')}")
        return int(counts[-1])


def post_bytes(path: str, body: object, headers: str = "") -> bytes:
    """A whole request. A body that is not yet bytes becomes JSON."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return (
        f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\n{headers}"
        f"Content-Type: application/json\r\nContent-Length: {len(data)}\r\n\r\n"
    ).encode() + data


def request_bytes(body: dict[str, object]) -> bytes:
    streamed = body | {"stream": True, "stream_options": {"include_usage": True}}
    return post_bytes("/v1/completions", streamed, "Connection: close\r\n")


def complete(server: Server, bodies: Sequence[dict[str, object]]) -> list[Stream]:
    """Sends the requests at once, and waits for all their replies."""
    requests, streams = [request_bytes(body) for body in bodies], [Stream() for _ in bodies]
    with contextlib.ExitStack() as stack, selectors.DefaultSelector() as selector:
        links = [stack.enter_context(socket.create_connection((HOST, server.port))) for _ in bodies]
        start = time.perf_counter()
        for index, link in enumerate(links):
            link.sendall(requests[index])
            selector.register(link, selectors.EVENT_READ, index)
        while selector.get_map():
            ready = selector.select(SILENCE_SECONDS)
            if not ready:
                sys.exit(f"a server said nothing for {SILENCE_SECONDS} seconds")
            now = time.perf_counter() - start
            for key, _ in ready:
                stream, piece = streams[key.data], links[key.data].recv(1 << 16)
                stream.data += piece
                stream.ends.append(len(stream.data))
                stream.times.append(now)
                if not piece or stream.data.endswith(b"\r\n0\r\n\r\n"):
                    selector.unregister(key.fileobj)
    return streams
