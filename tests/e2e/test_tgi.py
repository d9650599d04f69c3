"""The routes in the shape of text-generation-inference."""

import math

import pytest
from wire import events, refusal, tgi

SAMPLED = {"do_sample": True, "seed": 2**64 - 1, "max_new_tokens": 120}


def test_a_reply_is_text_and_budget(real):
    reply = real.post("/generate", tgi("The capital of France is", latency_budget_ms=600_000))
    body = reply.json()
    assert set(body) == {"generated_text", "budget"}
    assert "Paris" in body["generated_text"] and "France is" not in body["generated_text"][:10]
    budget = body["budget"]
    assert (budget["outcome"], budget["latency_budget_ms"]) == ("complete", 600_000)
    assert budget["chunk_size"] == int(reply.headers["X-Chunk-Size"]) == 1
    assert 0 <= budget["queue_ms"] <= budget["first_token_ms"] <= budget["elapsed_ms"]
    assert budget["predicted_ms"] > 0 and budget["cache_bytes"] > 0


def test_the_root_answers_with_an_array_or_a_stream(tiny):
    text = tiny.ok("/generate", tgi())["generated_text"]
    (only,) = tiny.ok("/", tgi())
    assert only["generated_text"] == text
    for path in ("/", "/generate"):
        assert events(tiny.post(path, {**tgi(), "stream": True}))[-1]["generated_text"] == text


def test_a_stream_of_broken_characters_joins_to_the_plain_reply(tiny):
    plain = tiny.ok("/generate", tgi(**SAMPLED, details=True))
    *before, last = stream = events(tiny.post("/generate_stream", tgi(**SAMPLED)))
    assert any(event["token"]["id"] in range(128, 256) for event in stream)
    kept = [event["token"]["text"] for event in stream if not event["token"]["special"]]
    assert "".join(kept) == last["generated_text"] == plain["generated_text"]
    assert [event["token"] for event in stream] == plain["details"]["tokens"]
    assert [event["index"] for event in stream] == list(range(1, 121))
    assert all(event["generated_text"] is None and "budget" not in event for event in before)
    assert last["budget"]["outcome"] == "complete"
    assert last["details"]["seed"] == plain["details"]["seed"] == 2**64 - 1


def test_an_absent_seed_is_random_and_reported(tiny):
    request = {"do_sample": True, "details": True, "max_new_tokens": 32}
    first, second = (tiny.ok("/generate", tgi(**request)) for _ in range(2))
    assert first["details"]["tokens"] != second["details"]["tokens"]
    again = tiny.ok("/generate", tgi(**request, seed=first["details"]["seed"]))
    assert again["details"] == first["details"]
    assert tiny.ok("/generate", tgi(details=True))["details"]["seed"] is None


def test_details_list_the_prompt_and_the_alternatives(tiny):
    body = tiny.ok("/generate", tgi("abc", decoder_input_details=True, top_n_tokens=3))
    details = body["details"]
    assert [(token["id"], token["text"]) for token in details["prefill"]] == [
        (97, "a"),
        (98, "b"),
        (99, "c"),
    ]
    assert details["prefill"][0]["logprob"] is None and details["prefill"][1]["logprob"] < 0
    assert (details["finish_reason"], details["generated_tokens"]) == ("length", 8)
    for token, top in zip(details["tokens"], details["top_tokens"], strict=True):
        assert len(top) == 3
        assert (top[0]["id"], top[0]["logprob"]) == (token["id"], token["logprob"])


def test_extreme_sampling_tends_to_greedy_with_finite_scores(tiny):
    greedy = tiny.ok("/generate", tgi(details=True))["details"]["tokens"]
    for knobs in ({"temperature": 0.0001}, {"top_p": 1e-9}, {"temperature": 0, "top_p": 1}):
        tokens = tiny.ok("/generate", tgi(details=True, **knobs))["details"]["tokens"]
        assert tokens == greedy and all(math.isfinite(token["logprob"]) for token in tokens)


def test_the_prompt_is_used_whole_and_returned_on_request(tiny):
    body = tiny.ok("/generate", tgi("a\0b\u2028", return_full_text=True, details=True))
    assert body["generated_text"].startswith("a\0b\u2028")
    assert body["details"]["input_length"] == 6
    last = events(tiny.post("/generate_stream", tgi("a\u2028", return_full_text=True)))[-1]
    assert last["generated_text"].startswith("a\u2028")


def test_stop_strings_leak_nothing_and_lose_nothing(real):
    prompt = "one, two, three, four,"
    text = real.ok("/generate", tgi(prompt))["generated_text"]
    assert text.startswith(" five, six,")
    for stop, expected, reason in [
        ("ve, si", " fi", "stop_sequence"),  # across tokens, and ending inside one
        (text[-3:] + "\1", text, "length"),  # held back, then flushed
    ]:
        stream = events(real.post("/generate_stream", tgi(prompt, stop=[stop])))
        assert "".join(event["token"]["text"] for event in stream) == expected
        assert stream[-1]["details"]["finish_reason"] == reason
        assert stream[-1]["budget"]["outcome"] == "complete"


@pytest.mark.parametrize("path", ["/generate", "/generate_stream"])
def test_a_long_prompt_is_refused_with_both_sizes(tiny, path):
    message = refusal(tiny.post(path, tgi("a" * 100_000)))
    assert "100000" in message and "256" in message


def test_truncation_keeps_the_end(tiny):
    cut = tiny.ok("/generate", tgi("x" * 300 + "Hello", truncate=5, return_full_text=True))
    assert cut["generated_text"] == "Hello" + tiny.ok("/generate", tgi())["generated_text"]


def test_the_token_limit_and_the_context(tiny):
    assert "`max_new_tokens` is 257" in refusal(tiny.post("/generate", tgi(max_new_tokens=257)))
    for limit in (256, None):
        details = tiny.ok("/generate", tgi("a" * 200, max_new_tokens=limit, details=True))[
            "details"
        ]
        assert (details["finish_reason"], details["generated_tokens"]) == ("length", 56)


def test_errors_have_a_type(tiny):
    reply = tiny.post("/generate", tgi(""))
    assert reply.json() == {"error": "`inputs` is empty", "error_type": "validation"}
    assert "`inputs` is required" in refusal(tiny.post("/generate", {"prompt": "a"}))
    assert "not JSON" in refusal(tiny.post("/generate", data=b'{"inputs": "\xff'), 400)


def test_info_describes_the_model(tiny):
    info = tiny.get("/info").json()
    assert info["chunk_sizes"] == [4, 8, 16, 32]
    assert (info["max_total_tokens"], info["chat"]) == (256, False)
    assert tiny.get("/health").status_code == 200
