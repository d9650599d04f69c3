"""Work for the tiny CAT to be doing while something happens to it."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import requests
from daemon import PATIENCE, eventually

ONE_TOKEN = {"inputs": "a private prompt", "parameters": {"max_new_tokens": 1}}


def long_stream(url, **options):
    """The events of a request that takes seconds, and whose reply overflows socket buffers."""
    body = {"prompt": ["a"] * 200, "max_tokens": 250, "ignore_eos": True, "stream": True}
    with requests.post(
        url + "/v1/completions", json=body, stream=True, timeout=PATIENCE, **options
    ) as reply:
        assert reply.status_code == 200, reply.text
        for line in reply.iter_lines(1 << 16):
            if line.startswith(b"data: {"):
                yield json.loads(line.removeprefix(b"data: "))


class Served:
    def __init__(self):
        self.replies = []
        self.workers = []

    def more(self, count):
        """Waits for so many further replies, or for a client to fail."""
        goal = len(self.replies) + count
        eventually(
            lambda: len(self.replies) >= goal or any(worker.done() for worker in self.workers),
            "more replies",
        )


@contextlib.contextmanager
def clients(send, count=3):
    """Calls `send()` over and over on several threads. Any reply but a 200 fails the test."""
    stop = threading.Event()
    served = Served()

    def work():
        while not stop.is_set():
            reply = send()
            assert reply.status_code == 200, reply.text
            served.replies.append(reply)

    with ThreadPoolExecutor(count) as pool:
        served.workers = [pool.submit(work) for _ in range(count)]
        try:
            served.more(count)
            yield served
            served.more(count)
        finally:
            stop.set()
    for worker in served.workers:
        worker.result()
