"""A budget on its way through HTTP. Whether replies are on time is for `catd bench` to measure."""

import time

import pytest
from wire import ENDLESS, events, refusal, tgi


@pytest.mark.parametrize(
    "options",
    [
        {"body": tgi(latency_budget_ms=9e5, chunk_size=16)},
        {"body": {**tgi(), "latency_budget_ms": 9e5, "chunk_size": 16.0}},
        {"body": tgi(), "headers": {"x-latency-budget-ms": "900000", "X-CHUNK-SIZE": "16"}},
        {"body": tgi(), "params": {"latency_budget_ms": "9e5", "chunk_size": "16"}},
        {"body": tgi(latency_budget_ms=1e6, chunk_size=16), "params": {"latency_budget_ms": "9e5"}},
    ],
)
def test_fields_and_headers_are_alike(tiny, options):
    reply = tiny.post("/generate", **options)
    budget = reply.json()["budget"]
    assert (budget["latency_budget_ms"], budget["chunk_size"]) == (9e5, 16)
    assert reply.headers["X-Chunk-Size"] == "16"


@pytest.mark.parametrize("budget", [None, 1e300])
def test_no_real_budget_gets_the_best_quality(tiny, budget):
    report = tiny.ok("/generate", tgi(latency_budget_ms=budget))["budget"]
    assert (report["chunk_size"], report["latency_budget_ms"]) == (4, budget)


def test_the_largest_real_comes_back_finite(tiny):
    report = tiny.ok("/generate", tgi(latency_budget_ms=1.7976931348623157e308))["budget"]
    assert report["latency_budget_ms"] == 1e308


def test_a_near_miss_is_refused_by_name(tiny):
    assert "`latency_budget`" in refusal(tiny.post("/generate", tgi(latency_budget=800)))
    assert "`X-Budget-Ms`" in refusal(tiny.post("/generate", tgi(), headers={"X-Budget-Ms": "8"}))


@pytest.mark.parametrize("field", ["latency_budget_ms", "first_token_budget_ms"])
@pytest.mark.parametrize("path", ["/generate", "/generate_stream", "/v1/completions"])
def test_an_impossible_budget_is_refused_before_any_stream(tiny, path, field):
    reply = tiny.post(path, {"inputs": "a", "prompt": "a", field: 0.001})
    assert field in refusal(reply)
    assert reply.json()["min_budget_ms"] > 0.001
    assert reply.headers["x-should-retry"] == "false"


def test_the_smallest_real_is_still_a_budget(tiny):
    assert "latency_budget_ms" in refusal(tiny.post("/generate", tgi(latency_budget_ms=5e-324)))


def test_time_on_the_way_counts(tiny):
    def post(age, budget):
        start = {"X-Request-Start": f"t={time.time() - age:.3f}"}
        return tiny.post("/generate", tgi(latency_budget_ms=budget), headers=start)

    assert post(3, 2e6).json()["budget"]["elapsed_ms"] > 2990
    assert post(-1000, 2e6).json()["budget"]["elapsed_ms"] > 0
    for age in (3, 1e8):  # the second is before the machine started
        assert post(age, 2000).headers["x-should-retry"] == "false"


def test_the_clock_starts_before_the_body_is_in(tiny):
    def slow_body():
        yield b'{"inputs": "a", '
        assert tiny.get("/health").ok  # so the first part has been read
        time.sleep(0.1)
        yield b'"parameters": {"max_new_tokens": 1}}'

    assert tiny.ok("/generate", None, data=slow_body())["budget"]["elapsed_ms"] >= 100


def test_a_deadline_only_cuts_the_text_shorter(real):
    request = {**ENDLESS, "chunk_size": 1}
    first_token_ms = real.ok("/estimate", request)["estimates"][0]["first_token_ms"]
    request["latency_budget_ms"] = 200 + 10 * first_token_ms
    plain = real.ok("/v1/completions", request)
    *chunks, _ = events(real.post("/v1/completions", {**request, "stream": True}))
    for last in (plain, chunks[-1]):
        assert last["budget"]["outcome"] == "deadline"
        assert last["choices"][0]["finish_reason"] == "length"

    most = max(plain["usage"]["completion_tokens"], len(chunks))
    whole = real.ok("/v1/completions", {**ENDLESS, "max_tokens": most})["choices"][0]["text"]
    assert whole.startswith(plain["choices"][0]["text"])
    assert whole.startswith("".join(chunk["choices"][0]["text"] for chunk in chunks))


def test_an_estimate_runs_nothing(real):
    before = real.metric("catd_prompt_tokens_total")
    request = tgi("word " * 6000)
    estimate = real.ok("/estimate", request)
    rows = estimate["estimates"]
    assert [row["chunk_size"] for row in rows] == real.get("/info").json()["chunk_sizes"]
    assert (estimate["verdict"], estimate["chunk_size"]) == ("admitted", 1)
    assert all(0 < row["first_token_ms"] < row["predicted_ms"] for row in rows)
    assert rows[0]["cache_bytes"] > 4 * rows[-1]["cache_bytes"]

    refused = real.ok("/estimate", {**request, "latency_budget_ms": 1})
    assert (refused["verdict"], refused["chunk_size"]) == ("impossible", None)
    assert refused["min_budget_ms"] > 1
    assert real.metric("catd_prompt_tokens_total") == before


def test_the_server_has_a_default_and_a_cap(serve):
    daemon = serve("--default-budget-ms", 5e5, "--max-budget-ms", 7e5, "--max-chunk-size", 8)
    for asked, given in [(None, 5e5), (6e5, 6e5), (9e5, 7e5)]:
        budget = daemon.ok("/generate", tgi(latency_budget_ms=asked))["budget"]
        assert budget["latency_budget_ms"] == given
    assert "at most 8" in refusal(daemon.post("/generate", tgi(chunk_size=16)))
