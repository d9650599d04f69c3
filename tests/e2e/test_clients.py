"""Other people's client libraries, unchanged, each with a budget."""

import huggingface_hub
import openai
import pytest
import text_generation
from langchain_huggingface import HuggingFaceEndpoint
from langchain_openai import ChatOpenAI, OpenAI

PROMPT = "The capital of France is"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
BUDGET = {"latency_budget_ms": 900_000}
HEADER = {"X-Latency-Budget-Ms": "900000"}
HOPELESS = {"X-Latency-Budget-Ms": "0.001"}

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def test_openai(real):
    client = openai.OpenAI(base_url=real.url + "/v1", api_key="none")
    (model,) = client.models.list()
    options = {"model": model.id, "temperature": 0, "max_tokens": 12, "extra_body": BUDGET}
    completion = client.completions.create(prompt=PROMPT, logprobs=2, **options)
    assert "Paris" in completion.choices[0].text
    assert completion.budget["latency_budget_ms"] == 900_000

    chat = client.chat.completions.create(messages=QUESTION, **options)
    with client.chat.completions.stream(
        messages=QUESTION, stream_options={"include_usage": True}, **options
    ) as stream:
        stream.until_done()
        streamed = stream.current_completion_snapshot
    assert "Paris" in chat.choices[0].message.content == streamed.choices[0].message.content
    assert streamed.usage.total_tokens == chat.usage.total_tokens

    with pytest.raises(openai.UnprocessableEntityError) as refused:
        client.completions.create(prompt=PROMPT, extra_headers=HOPELESS, **options)
    assert refused.value.body["min_budget_ms"] > 0


@pytest.mark.parametrize("path", ["", "/generate"])
def test_huggingface_hub_generates(real, path):
    client = huggingface_hub.InferenceClient(real.url + path, headers=HEADER)
    text = client.text_generation(PROMPT, max_new_tokens=6)
    assert "Paris" in text
    assert "".join(client.text_generation(PROMPT, max_new_tokens=6, stream=True)) == text
    output = client.text_generation(
        PROMPT, max_new_tokens=6, details=True, decoder_input_details=True
    )
    assert "".join(token.text for token in output.details.prefill) == PROMPT
    assert output.budget["latency_budget_ms"] == 900_000
    with pytest.raises(huggingface_hub.errors.ValidationError, match="latency_budget_ms"):
        huggingface_hub.InferenceClient(real.url + path, headers=HOPELESS).text_generation(PROMPT)


def test_huggingface_hub_chats(real):
    client = huggingface_hub.InferenceClient(base_url=real.url, headers=HEADER)
    chunks = client.chat_completion(QUESTION, max_tokens=12, temperature=0, stream=True)
    assert "Paris" in "".join(chunk.choices[0].delta.content for chunk in chunks)


def test_text_generation(real):
    client = text_generation.Client(real.url, headers=HEADER, timeout=300)
    reply = client.generate(PROMPT, max_new_tokens=6, decoder_input_details=True, top_n_tokens=2)
    assert "Paris" in reply.generated_text and len(reply.details.top_tokens) == 6
    stream = list(client.generate_stream(PROMPT, max_new_tokens=6))
    assert [event.token for event in stream] == reply.details.tokens
    assert stream[-1].details.finish_reason == "length"
    with pytest.raises(text_generation.errors.ValidationError, match="latency_budget_ms"):
        list(text_generation.Client(real.url, headers=HOPELESS).generate_stream(PROMPT))


def test_langchain(real):
    options = {"base_url": real.url + "/v1", "api_key": "none", "temperature": 0, "max_tokens": 12}
    chat = ChatOpenAI(extra_body=BUDGET, **options)
    text = chat.invoke(QUESTION).content
    assert "Paris" in text == "".join(chunk.content for chunk in chat.stream(QUESTION))
    answers = OpenAI(default_headers=HEADER, **options).batch([PROMPT, "The capital of Italy is"])
    assert "Paris" in answers[0] and "Rome" in answers[1]

    endpoint = HuggingFaceEndpoint(
        endpoint_url=real.url, max_new_tokens=6, seed=1, server_kwargs={"headers": HEADER}
    )
    assert endpoint.invoke(PROMPT) == "".join(endpoint.stream(PROMPT)) != ""
