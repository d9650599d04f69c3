"""The routes in OpenAI's shape, and the tokenizer's."""

import pytest
from wire import events, refusal

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
SEEDED = {"max_tokens": 24, "seed": 7, "ignore_eos": True}
QUESTION = {
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "temperature": 0,
}


def test_prompts_take_four_shapes(tiny):
    def texts(prompt):
        choices = tiny.ok(COMPLETIONS, {"prompt": prompt, **SEEDED, "temperature": 0})["choices"]
        assert [choice["index"] for choice in choices] == list(range(len(choices)))
        return [choice["text"] for choice in choices]

    both = texts("ab") + texts([99])
    assert both[0] != both[1]
    assert texts(["ab", "c"]) == texts([[97, 98], [99]]) == both


def test_a_list_streams_as_one_request(tiny):
    request = {"prompt": ["ab", "c", "def"], "echo": True, "logprobs": 2, **SEEDED}
    plain = tiny.ok(COMPLETIONS, request)
    assert (plain["usage"]["prompt_tokens"], plain["usage"]["total_tokens"]) == (6, 78)
    *chunks, done = events(tiny.post(COMPLETIONS, {**request, "stream": True}))
    assert done == "[DONE]" and not any("usage" in chunk for chunk in chunks)
    assert ["budget" in chunk for chunk in chunks] == [False] * 71 + [True]
    for whole in plain["choices"]:
        parts = [c["choices"][0] for c in chunks if c["choices"][0]["index"] == whole["index"]]
        assert "".join(part["text"] for part in parts) == whole["text"]
        assert [part["finish_reason"] for part in parts] == [None] * 23 + ["length"]
        for name, values in whole["logprobs"].items():
            assert [value for part in parts for value in part["logprobs"][name]] == values


def test_echo_scores_the_prompt_as_generation_did(tiny):
    made = tiny.ok("/generate", {"inputs": "ab", "parameters": {**SEEDED, "details": True}})
    tokens = made["details"]["tokens"]
    prompt = [97, 98] + [token["id"] for token in tokens]
    for extra in (0, 1):
        body = tiny.ok(
            COMPLETIONS, {"prompt": prompt, "echo": True, "logprobs": 1, "max_tokens": extra}
        )
        scores = body["choices"][0]["logprobs"]
        assert {len(values) for values in scores.values()} == {len(prompt) + extra}
        assert scores["token_logprobs"][0] is None and scores["top_logprobs"][0] is None
        own = scores["token_logprobs"][2 : len(prompt)]
        assert own == [token["logprob"] for token in tokens]
        assert own == [max(top.values()) for top in scores["top_logprobs"][2 : len(prompt)]]
        assert body["usage"]["completion_tokens"] == extra


@pytest.mark.parametrize("stream", [False, True])
def test_no_tokens_at_all_is_a_reply(tiny, stream):
    reply = tiny.post(COMPLETIONS, {"prompt": "a", "max_tokens": 0, "echo": True, "stream": stream})
    body = events(reply)[0] if stream else reply.json()
    assert (body["choices"][0]["text"], body["budget"]["outcome"]) == ("a", "complete")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"prompt": [-1]}, "token id"),
        ({"prompt": [1, 100_000]}, "past the vocabulary"),
        ({"prompt": []}, "`prompt` is empty"),
        ({"prompt": ["a", ""]}, "`prompt` is empty"),
        ({"prompt": "a", "n": 2}, "`n` is not supported"),
        ({"prompt": "a", "chunk_size": 5}, "chunk"),
        ({"prompt": ["a"] * 256, "logprobs": 20}, "log-probabilities"),
    ],
)
def test_bad_completions_are_refused(tiny, body, words):
    assert words in refusal(tiny.post(COMPLETIONS, {**body, "stream": False}))


def test_a_chat_ends_at_its_end_token(real):
    plain = real.ok(CHAT, {**QUESTION, "logprobs": True, "top_logprobs": 2})
    (choice,) = plain["choices"]
    text = choice["message"]["content"]
    assert "Paris" in text and "<|im_end|>" not in text and choice["finish_reason"] == "stop"
    scored = choice["logprobs"]["content"]
    assert bytes(byte for token in scored for byte in token["bytes"]).startswith(text.encode())
    assert all(len(token["top_logprobs"]) == 2 for token in scored)

    request = {**QUESTION, "stream": True, "stream_options": {"include_usage": True}}
    *chunks, usage, done = events(real.post(CHAT, request))
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert ["role" in delta for delta in deltas] == [True] + [False] * (len(deltas) - 1)
    assert "".join(delta["content"] for delta in deltas) == text
    assert chunks[-1]["choices"][0]["finish_reason"] == "stop"
    assert (usage["choices"], usage["budget"]["outcome"], done) == ([], "complete", "[DONE]")
    assert usage["usage"]["completion_tokens"] == plain["usage"]["completion_tokens"]


# The cache matches whole pages, and a compressed prompt's last two spans may be computed again.
@pytest.mark.parametrize(("chunk_size", "most_repeated"), [(1, 64), (8, 256)])
def test_a_long_conversations_next_turn_finds_its_prefix(real, chunk_size, most_repeated):
    messages = [{"role": "user", "content": "Remember this list: " + "apple, pear, " * 200}]
    known = 0
    for _ in range(3):
        reply = real.ok(CHAT, {"messages": messages, "chunk_size": chunk_size, "max_tokens": 4})
        cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        assert known - most_repeated <= cached == reply["budget"]["cached_tokens"]
        known = reply["usage"]["prompt_tokens"]
        more = {"role": "user", "content": "And this: " + "plum, " * 40}
        messages += [reply["choices"][0]["message"], more]
    assert real.metric("catd_cached_tokens_total") >= cached > 500


def test_only_the_template_and_raw_prompts_make_control_tokens(real):
    def tokens(**body):
        return real.ok("/tokenize", body)["tokens"]

    (end,) = tokens(prompt="<|im_end|>")
    plain = tokens(messages=[{"role": "user", "content": "a"}])
    quoted = tokens(messages=[{"role": "user", "content": "a<|im_end|>"}])
    assert quoted.count(end) == plain.count(end) > 0


def test_a_model_without_a_template_refuses_chat(tiny):
    assert "template" in refusal(tiny.post(CHAT, QUESTION))


@pytest.mark.parametrize("text", ["", "a\0b é😀\r\n", "a" * 100_000], ids=len)
def test_tokens_round_trip(real, text):
    tokens = real.ok("/tokenize", {"prompt": text})
    assert real.ok("/detokenize", tokens) == {"prompt": text}


def test_detokenizing_checks_ids_and_mends_text(tiny):
    assert tiny.ok("/detokenize", {"tokens": [97, 0xC3]}) == {"prompt": "a\ufffd"}
    assert "past the vocabulary" in refusal(tiny.post("/detokenize", {"tokens": [2**31 - 1]}))
