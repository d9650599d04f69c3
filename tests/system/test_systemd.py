"""The installed units under a real systemd."""

import contextlib
import ctypes
import hashlib
import http.server
import os
import socket
import subprocess
import threading
import time
from pathlib import Path

import pytest
import requests
from daemon import PATIENCE, SOURCE, eventually
from load import ONE_TOKEN, clients, long_stream
from manager import URL, boot, generate, write

HUB_MODEL = SOURCE / "tests/data/families/llama3"
PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_ALL = 0x4206, 0x4207, 0x40000000


@pytest.fixture
def systemd(installed, tmp_path):
    with boot(installed, tmp_path) as manager:
        yield manager


def budget():
    return generate().json()["budget"]["latency_budget_ms"]


def test_units_are_valid_and_hardened(systemd):
    units = ["/units/catd.service", "/units/catd-pull.service", "/units/catd.socket"]
    analyze = ["env", "SYSTEMD_UNIT_PATH=/units", "systemd-analyze"]
    systemd.run(*analyze, "verify", "--recursive-errors=no", "--man=no", *units)
    systemd.run(*analyze, "security", "--offline=true", "--threshold=15", *units[:2])


def test_started_means_serving_in_the_sandbox(systemd):
    systemd.run("systemctl", "start", "catd")
    assert systemd.show("StatusText") == f"Serving /srv/tiny on {URL}"
    assert generate().status_code == 200
    status = systemd.path(f"/proc/{systemd.show('MainPID')}/status").read_text()
    assert "Seccomp:\t2" in status and "Uid:\t0\t" not in status


def test_a_connection_starts_it_and_a_restart_refuses_none(systemd):
    systemd.run("systemctl", "start", "catd.socket")
    assert systemd.show("ActiveState") == "inactive"
    assert generate().status_code == 200
    first = systemd.show("MainPID")
    with clients(generate) as served:
        for _ in range(2):
            systemd.run("systemctl", "restart", "catd")
            served.more(20)
    assert systemd.show("MainPID") != first


def test_a_stop_lets_a_running_request_finish(systemd):
    systemd.run("systemctl", "start", "catd")
    events = long_stream(URL)
    next(events)
    systemd.run("systemctl", "stop", "--no-block", "catd")
    *_, last = events
    assert last["budget"]["outcome"] == "complete"
    eventually(lambda: systemd.show("ActiveState") == "inactive", "the stop")
    assert systemd.show("Result") == "success"


def test_a_reload_applies_limits_and_a_bad_file_changes_nothing(systemd):
    systemd.run("systemctl", "start", "catd")
    assert budget() is None
    pid = systemd.show("MainPID")
    with clients(generate):
        systemd.configure("default-budget-ms = 90000")
        systemd.run("systemctl", "reload", "catd")
        eventually(lambda: budget() == 90000, "the new budget")

        systemd.configure("default-budget-ms = 70000\nthreads = many")
        assert systemd.run("systemctl", "reload", "catd", check=False).returncode != 0
        eventually(lambda: "catd.conf:3: threads" in systemd.journal("-p", "err"), "the error")
    assert budget() == 90000
    assert systemd.show("MainPID") == pid


def test_a_bad_file_is_not_restarted(systemd):
    systemd.configure("thraeds = 2")
    assert systemd.run("systemctl", "start", "catd", check=False).returncode != 0
    assert systemd.show("SubState") == "failed"
    eventually(lambda: "unknown option 'thraeds'" in systemd.journal("-p", "err"), "the error")


def test_the_key_is_a_credential_and_the_journal_holds_no_secret(systemd):
    key = systemd.path("/etc/credstore/catd.api-key")
    write(key, "open-sesame\n")
    key.chmod(0o600)
    systemd.run("systemctl", "start", "catd")
    assert generate().status_code == 401
    assert generate(headers={"Authorization": "Bearer open-sesame"}).status_code == 200
    eventually(lambda: "outcome=complete" in systemd.journal("-p", "info..info"), "the log line")
    assert "open-sesame" not in systemd.journal()
    assert ONE_TOKEN["inputs"] not in systemd.journal()


@contextlib.contextmanager
def engine_frozen(systemd):
    """Stops every thread of the daemon but its event loop, until something kills it."""
    inner = systemd.show("MainPID")
    children = Path(f"/proc/{systemd.pid}/task/{systemd.pid}/children").read_text().split()
    (pid,) = (c for c in children if f"\t{c}\t{inner}\n" in Path(f"/proc/{c}/status").read_text())
    threads = [int(task) for task in os.listdir(f"/proc/{pid}/task") if task != pid]
    libc = ctypes.CDLL(None)
    for thread in threads:
        assert libc.ptrace(PTRACE_SEIZE, thread, None, None) == 0
        assert libc.ptrace(PTRACE_INTERRUPT, thread, None, None) == 0
        os.waitpid(thread, WAIT_ALL)
    try:
        yield
    finally:
        systemd.run("systemctl", "kill", "--signal=KILL", "catd", check=False)
        for thread in threads:
            os.waitpid(thread, WAIT_ALL)


def test_the_watchdog_spares_an_idle_engine_and_restarts_a_stuck_one(systemd):
    systemd.override("WatchdogSec=2\nRestartSec=0")
    systemd.run("systemctl", "start", "catd")
    time.sleep(3)
    assert "Watchdog timeout" not in systemd.journal()

    with engine_frozen(systemd):
        assert requests.get(URL + "/health", timeout=PATIENCE).status_code == 200
        with contextlib.suppress(requests.ConnectionError):
            requests.post(URL + "/generate", json=ONE_TOKEN, timeout=PATIENCE)
        eventually(lambda: "Watchdog timeout" in systemd.journal(), "the watchdog")
    assert "the engine is stuck" in systemd.journal()
    assert generate().status_code == 200
    assert systemd.show("NRestarts") == "1"


@contextlib.contextmanager
def hub(systemd, seconds_for_weights=0):
    """Serves HUB_MODEL under any name, and points the units at itself."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = HUB_MODEL / Path(self.path).name
            content = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if content else 404)
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content)))
            self.send_header("X-Repo-Commit", "1" * 40)
            self.end_headers()
            return content

        def do_GET(self):
            content = self.do_HEAD()
            for i in range(20):
                self.wfile.write(content[i * len(content) // 20 : (i + 1) * len(content) // 20])
                time.sleep(self.path.endswith(".safetensors") * seconds_for_weights / 20)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        environment = systemd.path(systemd.config).with_name("environment")
        write(environment, f"HF_ENDPOINT=http://127.0.0.1:{server.server_port}\n")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def test_a_download_extends_the_start_and_shows_its_progress(systemd):
    systemd.configure("chunk-sizes = 1", model="example/tiny")
    systemd.override("TimeoutStartSec=2")
    with hub(systemd, seconds_for_weights=4):
        start = subprocess.Popen(systemd.command("systemctl", "start", "catd"))
        eventually(lambda: "model.safetensors: " in systemd.show("StatusText"), "a status")
        assert systemd.show("ActiveState") == "activating"
        assert start.wait(PATIENCE) == 0, systemd.journal()
    assert generate().status_code == 200


def test_the_pull_unit_fills_the_cache_of_the_service(systemd):
    systemd.run("systemctl", "start", "catd")
    systemd.configure(model="example/tiny")
    with hub(systemd):
        systemd.run("systemctl", "start", "catd-pull")
    assert generate().status_code == 200

    def adapters():
        files = systemd.path("/var/cache/private/catd").glob("adapters/*")
        return {file.name: file.stat().st_mtime_ns for file in files}

    fitted = adapters()
    systemd.run("systemctl", "restart", "catd")
    assert requests.get(URL + "/info", timeout=PATIENCE).json()["model_id"] == "example/tiny"
    assert fitted and adapters() == fitted


def test_listen_applies_only_without_the_socket(systemd):
    systemd.configure("listen = 127.0.0.1:9000")
    systemd.run("systemctl", "start", "catd")
    eventually(lambda: "'listen' is ignored" in systemd.journal("-p", "warning"), "the warning")

    systemd.run("systemctl", "stop", "catd.socket", "catd")
    systemd.path("/units/catd.socket").write_text("")  # masks it
    systemd.run("systemctl", "daemon-reload")
    systemd.run("systemctl", "start", "catd")
    socket.create_connection(("127.0.0.1", 9000)).close()


def test_the_socket_moves_beyond_loopback_only_with_a_key(systemd):
    systemd.run("systemctl", "start", "catd")
    moved = "[Socket]\nListenStream=\nListenStream=0.0.0.0:9000\n"
    write(systemd.path("/units/catd.socket.d/override.conf"), moved)
    systemd.run("systemctl", "daemon-reload")
    systemd.run("systemctl", "restart", "catd.socket")
    eventually(lambda: "--allow-no-key" in systemd.journal("-p", "err"), "the refusal")

    write(systemd.path("/etc/credstore/catd.api-key"), "open-sesame\n")
    assert requests.get("http://127.0.0.1:9000/info", timeout=PATIENCE).status_code == 401
