"""`catd bench` and the scripts in bench/. Nothing here judges a speed."""

import json
import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.etree import ElementTree

import pytest
from daemon import PATIENCE, SOURCE, TINY_CAT, program, real_model

SMALL = ("--prompt-tokens", "40,160", "--new-tokens", "4,8", "--requests", 10)
AMPLE = ("--budget", 1000)


def run(*command, status=0):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == status, done.stderr
    return done


@pytest.fixture
def bench(tmp_path):
    def report(*arguments):
        run(program(), "bench", "--json", tmp_path / "report.json", *arguments)
        return json.loads((tmp_path / "report.json").read_text())

    return report


@pytest.fixture
def idle(tmp_path):
    """Options under which every request's idle time is about 0.1 s."""
    point = {"prompt_tokens": 80, "first_token_s": 0.1, "each_token_s": 1e-6}
    path = tmp_path / "idle.json"
    path.write_text(json.dumps({"format": 1, "bytes_per_token": 1, "points": [point]}))
    return (*SMALL, "--idle-times", path, "--rate", 200)


class Mock(BaseHTTPRequestHandler):
    """Answers a request that has a budget as its `act` field says."""

    def do_GET(self):
        self.answer(200, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        budgeted = "latency_budget_ms" in body
        act = body.get("act") if budgeted else None
        self.server.bodies += [body | {"key": self.headers["Authorization"]}] * budgeted
        if act == "hang":
            self.rfile.read()  # until the client hangs up
            return
        if act == "gather":
            self.server.everyone.wait(PATIENCE)
        tokens = body["max_tokens"] - (act == "cut")
        usage = {"prompt_tokens": len(body["prompt"]), "completion_tokens": tokens}
        self.answer({"refuse": 429, "fail": 500}.get(act, 200), {"usage": usage})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def mock():
    with ThreadingHTTPServer(("127.0.0.1", 0), Mock) as server:
        server.socket.listen(64)
        server.bodies, server.everyone = [], threading.Barrier(10)
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("act", "outcome", "budget"),
    [
        ("refuse", "refused", 1000),
        ("cut", "cut_short", 1000),
        ("fail", "failed", 1000),
        ("hang", "abandoned", 1),
    ],
)
def test_a_server_that_does_not_deliver_scores_nothing(bench, idle, mock, act, outcome, budget):
    score = bench("--load", mock.url, *idle, "--budget", budget, "--field", f"act={act}")
    assert score["on_time_share"] == 0 and score[outcome] == 10
    assert score["late"] == (10 if act == "hang" else 0)


def test_arrivals_do_not_wait_for_replies(bench, idle, mock):
    score = bench("--load", mock.url + "/v1/", *idle, *AMPLE, "--field", "act=gather")
    assert score["on_time_share"] == 1


def test_runs_share_requests_and_budgets_but_no_prefix(bench, idle, mock):
    for _ in range(2):
        bench("--load", mock.url, *idle, *AMPLE, "--field=x=4", "--header=Authorization: Bearer k")
    first, second = (
        sorted((body["latency_budget_ms"], body["prompt"][10:]) for body in half)
        for half in (mock.bodies[:10], mock.bodies[10:])
    )
    assert first == second
    assert len({body["prompt"][:10] for body in mock.bodies}) == 20
    assert all(body["x"] == 4 and body["key"] == "Bearer k" for body in mock.bodies)


@pytest.mark.parametrize("flags", [(), ("--stream",)])
def test_catd_under_load(bench, idle, tiny, flags):
    score = bench("--load", tiny.url, *idle, *AMPLE, "--field", "chunk_size=8", *flags)
    assert score["on_time_share"] == 1 and score["chunk_sizes"] == {"8": 10}
    assert score["tokens_delivered"] == score["tokens_asked"]
    assert score["prediction_error_percent"]["count"] == 10


def test_a_mistake_in_a_load_test_is_named(idle, tiny):
    def error(*arguments, status=1):
        return run(program(), "bench", "--load", tiny.url, *arguments, status=status).stderr

    assert "status 422" in error()  # the default prompts are past this model's context
    assert "do not cover" in error(*idle, "--prompt-tokens", "40,4000")
    assert "does not hold idle times" in error("--idle-times", TINY_CAT / "tokenizer.json")
    assert "NAME=VALUE" in error("--field", "chunk_size")
    assert "smaller first" in error("--budget", "6,2", status=2)


def test_speed_covers_every_length_and_chunk_size(bench):
    report = bench("--model", TINY_CAT, "--lengths", "33,100", "--chunk-sizes", "4,32")
    cells = report["results"]
    shapes = [(cell["length"], cell["chunk_size"]) for cell in cells]
    assert shapes == [(33, 4), (33, 32), (100, 4), (100, 32)]
    assert all(value > 0 for cell in cells for value in cell.values())
    assert len(report["sampling_us"]) == 6 and report["memory_bytes_per_s"] > 0


def test_the_sweep_plots_each_server(tmp_path):
    serve = shlex.join([program(), "serve", "--model", str(TINY_CAT)])
    serve += " --listen 127.0.0.1:{port}"
    done = run(
        *(sys.executable, "-B", SOURCE / "bench/load.py", "--catd", program(), "--out", tmp_path),
        *("--server", "<any>", "0.1,0.2", serve, "--server", "pinned", 0.1, serve, "chunk_size=32"),
        *("--", *SMALL, "--budget", 10000),
    )
    assert "| 32: 10 |" in done.stdout and "- pinned: at least" in done.stdout
    assert len(ElementTree.parse(tmp_path / "load.svg").findall(".//{*}circle")) == 3


def test_the_comparison_times_catd_alone(tmp_path):
    run(
        *(sys.executable, "-B", SOURCE / "bench/peers.py", "--catd", program()),
        *("--model", real_model(), "--catd-flags=--chunk-sizes 1", "--rounds", 2),
        *("--rows", "prefill:33", "--json", tmp_path / "rates.json"),
    )
    assert len(json.loads((tmp_path / "rates.json").read_text())["catd"]["Prefill of 33"]) == 2
