"""Starts the real program, and talks to it as a client would."""

import os
import re
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import requests

SOURCE = Path(__file__).resolve().parents[2]
TINY_CAT = SOURCE / "tests/data/conformance/cat"
TINY_DENSE = SOURCE / "tests/data/conformance/dense"
PATIENCE = 300  # seconds; only a failing test waits this long


def required(variable, meaning):
    value = os.environ.get(variable)
    assert value, f"set ${variable} to {meaning}"
    return value


def program():
    return os.path.abspath(required("CATD", "the catd program"))


def real_model():
    return required("CATD_TEST_MODEL", "the folder of SmolLM2-135M-Instruct")


def eventually(condition, what):
    """Polls until `condition()` is true, and returns its value."""
    end = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < end, f"gave up waiting for {what}"
        time.sleep(0.005)
    return value


class Daemon:
    """`catd serve ARGUMENTS`, on a port that the kernel picks unless `listen` is None."""

    def __init__(self, *arguments, model=TINY_CAT, listen="127.0.0.1:0", **popen):
        command = [program(), "serve", *map(str, arguments)]
        command += ["--model", str(model)] if model else []
        command += ["--listen", listen] if listen else []
        self.process = subprocess.Popen(
            command, stderr=subprocess.PIPE, text=True, errors="replace", **popen
        )
        self.lines = []
        self.reader = threading.Thread(target=self._read_log, daemon=True)
        self.reader.start()
        self.session = requests.Session()
        self.session.trust_env = False
        try:
            self.url = self.wait_for_log(r"listening on (\S+)")[1]
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise

    def _read_log(self):
        with self.process.stderr as log:
            for line in log:
                self.lines.append(line)

    @property
    def log(self):
        return "".join(self.lines)

    @property
    def port(self):
        return int(self.url.rsplit(":", 1)[1])

    def wait_for_log(self, pattern):
        def search():
            running = self.reader.is_alive()
            match = re.search(pattern, self.log, re.MULTILINE)
            assert match or running, f"catd ended without logging {pattern!r}:\n{self.log}"
            return match

        return eventually(search, f"{pattern!r} in the log")

    def get(self, path, **options):
        return self.session.get(self.url + path, timeout=PATIENCE, **options)

    def post(self, path, body=None, **options):
        return self.session.post(self.url + path, json=body, timeout=PATIENCE, **options)

    def ok(self, path, body, **options):
        """The JSON of a POST that must succeed."""
        reply = self.post(path, body, **options)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def metrics(self):
        """Each series' value, by its name with its labels."""
        lines = [line for line in self.get("/metrics").text.splitlines() if line[0] != "#"]
        return {name: float(value) for name, value in (line.rsplit(" ", 1) for line in lines)}

    def metric(self, name):
        """The value of one series; 0 if it is not there yet."""
        return self.metrics().get(name, 0)

    def sleeps(self):
        """Whether the loop's thread goes a while without running at all."""
        times = Path(f"/proc/{self.process.pid}/schedstat")
        before = times.read_text()
        time.sleep(0.05)
        state = times.with_name("stat").read_text().rsplit(")", 1)[1].split()[0]
        return state == "S" and times.read_text() == before

    def stop(self):
        """Asks for a drain. Any exit but a clean one, such as a sanitizer's, fails the test."""
        self.session.close()
        self.process.send_signal(signal.SIGTERM)
        try:
            status = self.process.wait(PATIENCE)
        finally:
            self.process.kill()
        self.reader.join()
        assert status == 0, f"catd exited with {status}:\n{self.log[-4000:]}"
