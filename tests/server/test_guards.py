"""Who may ask the server, and how much."""

import contextlib
import http.client
import json
import resource
import select
import socket
from pathlib import Path

import pytest

from tools.calling import CHAT, ENDLESS, HELLO, ROOMY, head
from tools.saving import eventually

MIB = 1 << 20
MAX_CONNECTIONS = 512


def refusal(server, *request, **more):
    status, reply = server.ask(*request, **more)
    assert status >= 400, reply
    return status, reply["error"]["message"]


def reply_on(channel):
    reply = http.client.HTTPResponse(channel)
    reply.begin()
    return reply.status, json.load(reply)


def test_foreign_hosts_and_origins_are_refused(server):
    own = f"localhost:{server.port}"
    for host in own, "LOCALHOST", "127.0.0.1", f"[::1]:{server.port}":
        assert server.ask("/v1/models", headers={"Host": host})[0] == 200
    for host in "a.example", "localhost.a.example", "127.0.0.1.a.example:80", "localhost:1@a", "":
        for path, body in ("/health", None), (CHAT, {"messages": HELLO}):
            status, message = refusal(server, path, body, {"Host": host})
            assert status == 403 and f"Host '{host}'" in message
    assert server.ask("/health", headers={"Host": own, "Origin": f"http://{own}"})[0] == 200
    for origin in "http://a.example", "null", "http://localhost:1", f"http://{own}.a.example":
        for method in "POST", "OPTIONS":
            headers = {"Host": own, "Origin": origin}
            status, message = refusal(server, CHAT, {"messages": HELLO}, headers, method)
            assert status == 403 and f"Origin '{origin}'" in message


def test_keys(serve, model, tmp_path):
    (tmp_path / "keys").write_bytes("\ufeff# ours\r\n one \r\n\r\ntwo".encode())
    server = serve(model, f"api_key_file={tmp_path}/keys")
    for headers in {"Authorization": "bearer one"}, {"X-Api-Key": "two", "Host": "a.example"}:
        assert server.ask(CHAT, {"messages": HELLO}, headers)[0] == 200
    for given in "Bearer on", "Bearer onetwo", "Bearer # ours", "Bearer ", "Basic one", "one":
        assert refusal(server, "/v1/models", headers={"Authorization": given})[0] == 401
    for path, body in (CHAT, {"messages": HELLO}), ("/v1/models", None), ("/absent", None):
        status, message = refusal(server, path, body)
        assert status == 401 and "missing" in message
    assert server.ask("/health") == (200, {"status": "ok"})
    foreign = {"X-Api-Key": "two", "Origin": "http://a.example"}
    assert refusal(server, "/v1/models", headers=foreign)[0] == 403


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"\n# none\n", "has no key"),
        (b"first\nKEY = secret\n", "line 2"),
        ("secret".encode("utf-16"), "UTF-16"),
        (None, "cannot open"),
    ],
)
def test_a_bad_key_file_starts_no_server(ggufs, model, tmp_path, content, complaint):
    if content:
        (tmp_path / "keys").write_bytes(content)
    done = ggufs("serve", "-o", f"listen=0,api_key_file={tmp_path}/keys", model, check=False)
    assert done.returncode != 0
    assert complaint in done.stderr.decode() and b"secret" not in done.stderr


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "0"])
def test_beyond_loopback_a_key_is_needed(ggufs, server, model, tmp_path, host):
    """The port is taken, so nothing could listen there even if the rule failed."""
    (tmp_path / "mnt").mkdir()
    for command in ["serve", model], [model, tmp_path / "mnt"]:
        done = ggufs("-o", f"listen={host}:{server.port}", *command, check=False)
        assert done.returncode == 2 and b"api_key_file=FILE" in done.stderr


def test_routes_and_methods(server):
    status, message = refusal(server, "/chat/completions", {"messages": HELLO})
    assert status == 404 and CHAT in message
    assert refusal(server, "/v1/models/%ff%0d%0a")[0] == 404
    assert server.ask("/v1/models/") == server.ask("/v1/models")
    reply = server.send(CHAT).getresponse()
    assert (reply.status, reply.headers["Allow"]) == (405, "POST")
    assert refusal(server, "/v1/models", b"{}")[0] == 405
    reply = server.send("/health?a=b", method="HEAD").getresponse()
    assert (reply.status, reply.read()) == (200, b"")
    assert refusal(server, CHAT, b"")[0] == refusal(server, CHAT, b"hello")[0] == 400


def test_a_request_cannot_raise_the_servers_limits(serve, model):
    server = serve(model, "threads=1,context=100")
    assert server.say(threads=1, context=50) == "OK, é!"
    for name, value in ("threads", 2), ("context", 101), ("context", 0), ("outputs", ["logits"]):
        status, message = refusal(server, CHAT, {"messages": HELLO, name: value})
        assert status == 400 and name in message
    assert server.ask(CHAT, ENDLESS)[1]["usage"]["total_tokens"] <= 101


def test_a_request_names_no_file(serve, model, tmp_path):
    named = tmp_path / "named"
    named.write_text('{"const": "secret"}')
    server = serve(model)
    for name in "model", "imatrix", "overlay", "api_key_file", "system":
        assert server.say(**{name: str(named)}) == "OK, é!"
    assert refusal(server, CHAT, {"messages": HELLO, "lora": str(named)})[0] == 400
    for schema in str(named), f"@{named}", {"$ref": named.as_uri()}, {"$ref": str(named)}:
        status, message = refusal(server, CHAT, {"messages": HELLO, "schema": schema})
        assert status == 400 and "secret" not in message


def test_bodies_are_bounded(server):
    body = json.dumps({"messages": HELLO}).encode()
    assert server.ask(CHAT, body.ljust(16 * MIB))[0] == 200
    assert server.ask(CHAT, iter([body[:5], body[5:]]))[0] == 200
    for too_long in body.ljust(16 * MIB + 1), iter([body.ljust(MIB)] * 17):
        status, message = refusal(server, CHAT, too_long)
        assert status == 413 and "16 MiB" in message
    for announcement in head(CHAT, 1 << 40), head(CHAT, 17 * MIB, "Expect: 100-continue"):
        with server.connect() as channel:
            channel.sendall(announcement)
            assert reply_on(channel)[0] == 413


def test_unfinished_bodies_are_bounded_together(server):
    body = json.dumps({"messages": HELLO}).encode().ljust(8 * MIB)
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(server.connect()).sendall(head(CHAT, 16 * MIB) + bytes(15 * MIB))
        eventually(lambda: server.ask(CHAT, body)[0] == 429)
    eventually(lambda: server.ask(CHAT, body)[0] == 200)


def test_connections_are_bounded(server):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(server.connect()) for _ in range(MAX_CONNECTIONS)]
        reply = server.send(CHAT, {"messages": HELLO}).getresponse()
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        assert b"512 connections" in reply.read()
        held[-1].sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert reply_on(held[-1])[0] == 200
    eventually(lambda: server.ask("/health")[0] == 200)


def test_a_connection_that_finds_no_thread_is_reported(server):
    pid = server.process.pid
    n_bytes = int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.prlimit(pid, resource.RLIMIT_AS)
    resource.prlimit(pid, resource.RLIMIT_AS, (n_bytes + MIB, before[1]))
    with pytest.raises(ConnectionError):
        server.ask("/health")
    assert b"turned a connection away" in server.process.stderr.readline()
    resource.prlimit(pid, resource.RLIMIT_AS, before)
    assert server.say() == "OK, é!"


def is_closed(channel):
    with contextlib.suppress(ConnectionResetError):
        return channel.recv(1, socket.MSG_PEEK) == b""
    return True


def test_only_a_caller_that_keeps_the_server_waiting_is_dropped(serve, model):
    server = serve(model, ROOMY, "idle=1,threads=1")
    patient = server.send(CHAT, ENDLESS)
    kept = server.send("/health")
    kept.getresponse().read()
    with server.connect() as silent, server.connect() as slow_head, server.connect() as slow_body:
        slow_body.sendall(head(CHAT, 10_000))
        slow_head.sendall(b"GET /health HTTP/1.1\r\nX: ")
        dripping = [slow_head, slow_body]
        for _ in range(100):
            ended = select.select(dripping, [], [], 0.1)[0]
            assert all(map(is_closed, ended))
            if not (dripping := [channel for channel in dripping if channel not in ended]):
                break
            for channel in dripping:
                with contextlib.suppress(ConnectionError):
                    channel.sendall(b" ")
        assert not dripping
        assert is_closed(silent) and is_closed(kept.sock)
    assert select.select([patient.sock], [], [], 0.2)[0] == []
