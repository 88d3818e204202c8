"""Starting and ending a server, alone and beside a mount, and callers that come and go."""

import http.client
import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tools import models
from tools.calling import CHAT, ENDLESS, HELLO, ROOMY, Address, Load
from tools.mounting import is_mounted
from tools.paths import GGUFS
from tools.running import TIMEOUT, program, run
from tools.saving import eventually
from tools.talking import Talk

SECONDS = float(os.environ.get("GGUFS_STRESS_SECONDS", 1))


def test_curl_gets_answers_and_events(server):
    def curl(**members):
        body = json.dumps({"messages": HELLO} | members)
        return run("curl", "-sSi", "--noproxy", "*", "-d", body, f"{server.url}/chat/completions")

    headers, body = curl().stdout.split(b"\r\n\r\n")
    assert b"Content-Type: application/json" in headers
    assert json.loads(body)["choices"][0]["message"]["content"] == "OK, é!"
    headers, body = curl(stream=True).stdout.split(b"\r\n\r\n")
    assert b"Content-Type: text/event-stream" in headers
    *events, done, rest = body.split(b"\n\n")
    assert (done, rest) == (b"data: [DONE]", b"")
    deltas = [json.loads(event.removeprefix(b"data: "))["choices"][0]["delta"] for event in events]
    assert "".join(delta.get("content") or "" for delta in deltas) == "OK, é!"


def test_an_edit_and_an_option_show_in_the_next_answer(mount, model):
    mounted = mount(model, "listen=0")
    server = Address(mounted.stderr)
    assert server.say() == "OK, é!"
    Talk(mounted).set(max_tokens=2)
    assert (server.say(), server.say(max_tokens=3)) == ("OK", "OK,")
    (mounted / "metadata/tokenizer.chat_template").write_text("{{ messages[0].content }}K")
    assert server.say() == ", "
    (mounted / "ctl").write_text("undo")
    assert server.say() == "OK"


@pytest.mark.parametrize("stream", [False, True])
def test_a_caller_that_goes_away_cancels_its_job(mount, model, stream):
    mounted = mount(model, "listen=0,threads=1", ROOMY)
    connection = Address(mounted.stderr).send(CHAT, ENDLESS | {"stream": stream, "n": 2})
    eventually(lambda: Talk(mounted).stats()["pending_jobs"] == 2)
    connection.close()
    eventually(lambda: Talk(mounted).stats()["pending_jobs"] == 0)


def test_a_caller_that_stops_reading_cancels_its_job(mount, model):
    mounted = mount(model, "listen=0,threads=1,idle=1", ROOMY)
    wordy = {"stream": True, "n": 8, "logprobs": True, "top_logprobs": 20}
    connection = Address(mounted.stderr).send(CHAT, ENDLESS | wordy)
    eventually(lambda: Talk(mounted).stats()["pending_jobs"] == 8)
    eventually(lambda: Talk(mounted).stats()["pending_jobs"] == 0)
    connection.close()


def begin_callers(server):
    """One idle, one waiting and one in the middle of a stream."""
    idle, waiting = server.connect(), server.send(CHAT, ENDLESS)
    stream = server.send(CHAT, ENDLESS | {"stream": True}).getresponse()
    assert stream.readline().startswith(b"data: ")
    return idle, waiting, stream


def assert_cut_off(idle, waiting, stream):
    """No answer may look complete."""
    with pytest.raises(http.client.IncompleteRead):
        stream.read()
    with pytest.raises(ConnectionError):
        waiting.getresponse()
    assert idle.recv(1) == b""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_server_and_frees_its_port(serve, model, number):
    server = serve(model, ROOMY, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    callers = begin_callers(server)
    server.process.send_signal(number)
    assert_cut_off(*callers)
    assert (server.process.wait(TIMEOUT), server.process.stderr.read()) == (0, b"")
    assert serve(model, f"listen=localhost:{server.port}").say() == "OK, é!"


def test_unmounting_ends_the_server_and_frees_its_port(mount, model):
    mounted = mount(model, "listen=0", ROOMY)
    server = Address(mounted.stderr)
    callers = begin_callers(server)
    run("fusermount3", "-u", mounted)
    mount(model, f"listen={server.port}")
    assert_cut_off(*callers)
    assert mounted.has_exited() and server.say() == "OK, é!"


def test_a_port_in_use_is_an_error_and_nothing_is_mounted(ggufs, model, tmp_path):
    (folder := tmp_path / "mnt").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        for command in ["serve", model], [model, folder]:
            done = ggufs("-o", f"listen={port}", *command, check=False)
            assert done.returncode == 1 and not is_mounted(folder)
            assert f"another program listens on 127.0.0.1:{port}" in done.stderr.decode()


@pytest.mark.parametrize(
    "options",
    ["listen=65536", "listen=localhost", "listen=::1:0", "listen=:0", "listen=0,idle=0"],
)
def test_a_wrong_option_is_named(ggufs, model, options):
    done = ggufs("serve", "-o", options, model, check=False)
    assert done.returncode == 2 and options.rsplit("=")[-1] in done.stderr.decode()


def test_a_servers_option_needs_a_server(ggufs, model, tmp_path):
    done = ggufs("-o", "api_key_file=keys", model, tmp_path, check=False)
    assert done.returncode == 2 and b"add -o listen=PORT" in done.stderr


def test_only_the_server_needs_its_library(ggufs, model, tmp_path):
    (tmp_path / "libmicrohttpd.so.12").touch()
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    assert ggufs("run", model, "a", env=environment).stdout == "OK, é!\n".encode()
    done = ggufs("serve", "-o", "listen=0", model, env=environment, check=False)
    assert done.returncode == 1 and b"cannot load libmicrohttpd" in done.stderr


def test_32_callers_each_get_the_answer_that_they_get_alone(serve, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", template=models.CHATML)

    def ask(server, i):
        messages = [{"role": "system", "content": "a b c " * 20}]
        messages += [{"role": "user", "content": f"{i} " * (1 + i)}]
        members = {"seed": i, "temperature": i % 2, "max_tokens": 40 + i, "ignore_eos": True}
        status, reply = server.ask(CHAT, {"messages": messages, "logprobs": True} | members)
        assert status == 200
        return reply["choices"]

    quiet, crowded = serve(model), serve(model)
    alone = [ask(quiet, i) for i in range(32)]
    assert len(set(map(str, alone))) == 32
    with ThreadPoolExecutor(32) as callers:
        assert list(callers.map(ask, [crowded] * 32, range(32))) == alone


@pytest.mark.timeout(SECONDS + 1000)
@pytest.mark.parametrize("build", ["plain", "asan", "tsan"])
def test_load_with_dropped_connections(mount, tmp_path, build):
    """Beside a mount that is being edited, and that is unmounted while callers wait."""
    binary = GGUFS if build == "plain" else program(f"build/{build}/ggufs")
    logs = {f"{tool}_OPTIONS": f"log_path={tmp_path}/finding" for tool in ("ASAN", "UBSAN", "TSAN")}
    model = Load.write_model(tmp_path / "m.gguf")
    mounted = mount(model, "listen=0,threads=2", ROOMY, binary=binary, env=os.environ | logs)
    server, talk = Address(mounted.stderr), Talk(mounted)
    try:
        with ThreadPoolExecutor(1) as background:
            load = background.submit(Load(server).run, SECONDS, seed=1)
            for i in range(20):
                (mounted / "metadata/general.name").write_text(f"{i}")
                talk.set(seed=i)
                assert talk.chat("a") == Load.SCRIPT
            print(dict(load.result()))
        eventually(lambda: talk.stats()["pending_jobs"] == 0)
        callers = begin_callers(server)
        mounted.unmount()
        assert_cut_off(*callers)
    finally:
        assert "".join(path.read_text() for path in tmp_path.glob("finding*")) == ""
