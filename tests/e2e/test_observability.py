"""The log and the metrics."""

import fcntl
import os
import re
import subprocess

import requests
from daemon import PATIENCE, TINY_CAT, program
from wire import tgi


def test_a_request_is_one_line_without_its_prompt(tiny):
    replies = [
        tiny.post("/generate", tgi("private words", latency_budget_ms=9e5)),
        tiny.post("/generate", data='{"inputs": private}'),
        tiny.get("/private%0Aline"),
    ]
    lines = [tiny.wait_for_log(f"^id={r.headers['X-Request-Id']} .*")[0] for r in replies]
    fields = dict(field.split("=") for field in lines[0].split())
    expected = {"route": "/generate", "status": "200", "outcome": "complete", "chunk_size": "4"}
    expected |= {"prompt_tokens": "13", "new_tokens": "8", "budget_ms": "900000"}
    assert fields.items() >= expected.items()
    assert "status=400" in lines[1] and "status=404" in lines[2]
    assert "private" not in tiny.log


def test_the_journal_gets_priorities_and_cannot_stall_the_loop():
    reader, writer = os.pipe()
    identity = os.fstat(writer)
    environment = {**os.environ, "JOURNAL_STREAM": f"{identity.st_dev}:{identity.st_ino}"}
    command = [program(), "serve", "--model", TINY_CAT, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stderr=writer, env=environment) as process, open(reader) as log:
        try:
            fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
            os.close(writer)
            url = next(line for line in log if line.startswith("<5>listening")).split()[-1]
            with requests.Session() as session:
                session.trust_env = False
                for _ in range(100):  # more than the pipe holds
                    assert session.get(url + "/health", timeout=PATIENCE).ok
                assert re.match(r"<6>id=\w+ method=GET route=/health status=200", log.readline())
        finally:
            process.terminate()
        assert re.search(r"^<4>dropped \d+ log lines", log.read(), re.MULTILINE)
    assert process.returncode == 0


def test_metrics_count_what_happened(serve):
    daemon = serve()
    for _ in range(2):
        daemon.ok("/generate", tgi("a" * 200, chunk_size=8, latency_budget_ms=9e5))
    daemon.post("/generate", tgi(latency_budget_ms=0.001))
    metrics = daemon.metrics()
    expected = {
        'catd_requests_total{outcome="complete"}': 2,
        'catd_requests_total{outcome="impossible"}': 1,
        'catd_chunk_size_requests_total{chunk_size="8"}': 2,
        'catd_http_requests_total{route="/generate",status="422"}': 1,
        'catd_overshoot_seconds_bucket{le="0.001"}': 2,
        "catd_prompt_tokens_total": 400,
        "catd_generated_tokens_total": 16,
        "catd_first_token_seconds_count": 2,
        "catd_prediction_error_ratio_count": 2,
    }
    assert {name: metrics[name] for name in expected} == expected
