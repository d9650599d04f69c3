"""Ways to speak to the daemon below a client library."""

import http.client
import json

# A request that keeps the real model busy for far longer than any test waits.
ENDLESS = {"prompt": "Once upon a time", "max_tokens": 8000, "ignore_eos": True, "temperature": 0}


def tgi(inputs="Hello", **parameters):
    return {"inputs": inputs, "parameters": {"max_new_tokens": 8, "ignore_eos": True, **parameters}}


def events(reply):
    """A stream's JSON events, then "[DONE]" if it has one."""
    assert reply.status_code == 200, reply.text
    assert reply.headers["Content-Type"] == "text/event-stream"
    *blocks, rest = reply.content.decode("ascii").split("\n\n")
    assert rest == "" and all(block.startswith("data: ") for block in blocks)
    return [block[6:] if block == "data: [DONE]" else json.loads(block[6:]) for block in blocks]


def refusal(reply, status=422):
    """The message of an error reply, in either dialect."""
    assert reply.status_code == status, reply.text
    error = reply.json()["error"]
    return error["message"] if "/v1/" in reply.url else error


def raw_post(path, body, *headers):
    data = json.dumps(body).encode()
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(data)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + data


def read_reply(connection):
    """The next reply on a socket, with its body in `.data`."""
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    reply.data = reply.read()
    return reply


def sequences(daemon):
    metrics = daemon.metrics()
    return sum(metrics[f'catd_sequences{{state="{state}"}}'] for state in ("waiting", "running"))
