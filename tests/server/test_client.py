"""OpenAI's own Python client against the server."""

import math
from typing import Literal

import numpy as np
import pydantic
import pytest

from tools import models
from tools.calling import COMPLETIONS, HELLO, HERMES, ROOMY, Address
from tools.saving import eventually
from tools.talking import Talk, reciting

SAID = "OK, é!"
# Only the right result of a tool makes the model start in the middle of its script.
WITH_TOOLS = HERMES + (
    "{% if messages[-1].role == 'tool' and messages[-1].content == "
    "messages[-2].tool_calls[0].function.arguments.city ~ ' is warm' %},{% endif %}"
)


@pytest.fixture(scope="module")
def openai():
    """Slow to import, so not while tests are collected."""
    import openai

    return openai


@pytest.fixture
def client(server):
    return server.client()


def test_models(client):
    (listed,) = client.models.list()
    assert listed.id == "m.gguf" and client.models.retrieve("m.gguf") == listed


def test_chat(client):
    reply = client.chat.completions.create(model="any", messages=HELLO, n=2)
    type(reply).model_validate(reply.to_dict())
    assert [(c.index, c.message.content, c.finish_reason) for c in reply.choices] == [
        (0, SAID, "stop"),
        (1, SAID, "stop"),
    ]
    assert reply.model == "m.gguf"
    parts = [{"role": "user", "content": [{"type": "text", "text": "hello"}]}]
    cut = client.chat.completions.create(model="any", messages=parts, max_completion_tokens=2)
    assert (cut.choices[0].message.content, cut.choices[0].finish_reason) == ("OK", "length")
    assert (cut.usage.prompt_tokens, cut.usage.completion_tokens) == (reply.usage.prompt_tokens, 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions(client):
    reply = client.completions.create(model="any", prompt=["O", "OK,"], stop="!")
    assert [choice.text for choice in reply.choices] == ["K, é", " é"]
    chunks = client.completions.create(model="any", prompt="O", stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == SAID[1:]


def test_streaming(client):
    usage = {"include_usage": True}
    with client.chat.completions.stream(
        model="any", messages=HELLO, stream_options=usage
    ) as stream:
        events = list(stream)
        final = stream.get_final_completion()
    assert "".join(event.delta for event in events if event.type == "content.delta") == SAID
    whole = client.chat.completions.create(model="any", messages=HELLO)
    assert final.choices[0].finish_reason == "stop"
    assert final.usage.total_tokens == whole.usage.total_tokens


def test_logprobs(client):
    request = {"model": "any", "messages": HELLO, "logprobs": True, "top_logprobs": 2}
    tokens = client.chat.completions.create(**request).choices[0].logprobs.content
    assert b"".join(bytes(token.bytes) for token in tokens) == SAID.encode()
    # The model gives the next byte a logit of 32, and the script's first one 16.
    best, second = tokens[1].top_logprobs
    assert (best.token, second.token) == ("K", "O")
    assert math.exp(best.logprob) == pytest.approx(1) and second.logprob == pytest.approx(-16, 1e-3)
    chunks = [chunk.choices[0] for chunk in client.chat.completions.create(**request, stream=True)]
    assert [token for c in chunks if c.logprobs for token in c.logprobs.content] == tokens


def test_structured_output(serve, tmp_path):
    class Place(pydantic.BaseModel):
        city: Literal["Oslo", "Lima"]
        is_warm: bool | None

    class Trip(pydantic.BaseModel):
        places: list[Place] = pydantic.Field(min_length=1, max_length=3)
        days: int = pydantic.Field(ge=1, le=30)

    client = serve(models.tiny(tmp_path / "m.gguf", template=models.CHATML)).client()
    trips = [
        client.chat.completions.parse(model="any", messages=HELLO, response_format=Trip, seed=seed)
        for seed in range(5)
    ]
    assert all(isinstance(trip.choices[0].message.parsed, Trip) for trip in trips)


@pytest.mark.parametrize("streams", [False, True])
def test_a_tool_loop(serve, openai, tmp_path, streams):
    class Weather(pydantic.BaseModel):
        city: Literal["Oslo", "Lima"]

    model = reciting(tmp_path / "m.gguf", SAID.encode(), template=WITH_TOOLS)
    completions = serve(model).client().chat.completions
    tools, messages = [openai.pydantic_function_tool(Weather)], list(HELLO)

    def ask(**more):
        request = {"model": "any", "messages": messages, "tools": tools} | more
        if not streams:
            return completions.parse(**request).choices[0]
        with completions.stream(**request) as stream:
            return stream.get_final_completion().choices[0]

    first = ask(tool_choice="required", parallel_tool_calls=False)
    (call,) = first.message.tool_calls
    assert (first.finish_reason, call.function.name) == ("tool_calls", "Weather")
    result = f"{call.function.parsed_arguments.city} is warm"
    messages += [first.message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    last = ask()
    assert (last.finish_reason, last.message.content) == ("stop", " é!")


def test_embeddings(serve, ggufs, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", "bert")
    embeddings, texts = serve(model).client().embeddings, ["a b", "c d e"]
    expected = [np.array(ggufs("run", model, text).stdout.split(), float) for text in texts]
    for encoding in {}, {"encoding_format": "float"}:
        reply = embeddings.create(model="any", input=texts, **encoding)
        np.testing.assert_allclose([item.embedding for item in reply.data], expected, atol=1e-6)
    assert np.linalg.norm(expected, axis=1) == pytest.approx(1)


def test_each_error_is_its_exception(serve, openai, model, tmp_path):
    (tmp_path / "keys").write_text("right\n")
    server = serve(model, f"api_key_file={tmp_path}/keys")
    client = server.client("right")

    def chat(client=client, messages=HELLO, **more):
        return client.chat.completions.create(model="any", messages=messages, **more)

    with pytest.raises(openai.AuthenticationError, match="key is wrong"):
        chat(server.client("wrong"))
    with pytest.raises(openai.PermissionDeniedError, match="Origin"):
        chat(extra_headers={"Origin": "http://a.example"})
    with pytest.raises(openai.NotFoundError, match="only 'm.gguf'"):
        client.models.retrieve("another")
    with pytest.raises(openai.NotFoundError, match="no route"):
        client.responses.create(model="any", input="hello")
    with pytest.raises(openai.BadRequestError, match="temperature"):
        chat(temperature=-1)
    with pytest.raises(openai.BadRequestError, match="uniqueItems"):
        schema = {"name": "a", "schema": {"type": "array", "uniqueItems": True}}
        chat(response_format={"type": "json_schema", "json_schema": schema})
    for stream in False, True:
        with pytest.raises(openai.BadRequestError, match="context holds") as raised:
            chat(messages=[{"role": "user", "content": "a" * 2000}], stream=stream)
        assert raised.value.type == "exceed_context_size_error"
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(model="any", messages=HELLO, max_tokens=1)
    server.stop()
    with pytest.raises(openai.APIConnectionError):
        chat()


def test_a_full_queue_is_a_rate_limit(mount, openai, model):
    mounted = mount(model, "listen=0,threads=1", ROOMY)
    server = Address(mounted.stderr)
    request = {"prompt": ["a"] * 1024, "ignore_eos": True, "max_tokens": -1}
    crowd = [server.send(COMPLETIONS, request) for _ in range(4)]
    eventually(lambda: Talk(mounted).stats()["pending_jobs"] == 4096)
    with pytest.raises(openai.RateLimitError):
        server.client().chat.completions.create(model="any", messages=HELLO)
    crowd.pop().close()
    eventually(lambda: Talk(mounted).stats()["pending_jobs"] == 3072)


def test_a_model_that_was_cut_is_the_servers_error(client, openai, model):
    with model.open("r+b") as file:
        file.truncate(model.stat().st_size // 2)
    with pytest.raises(openai.InternalServerError, match="m.gguf"):
        client.chat.completions.create(model="any", messages=HELLO)
