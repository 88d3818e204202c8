"""A model at a URL: whatever its server does, the right bytes or one clear sentence."""

import base64
import email.utils
import mmap
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tools import servers
from tools.craft import craft
from tools.paths import GGUFS
from tools.running import TIMEOUT, program
from tools.servers import Server, cut, status, with_headers
from tools.specimens import ARCHITECTURE, craft_shards, numbered_tensors, refusal

TENSORS = numbered_tensors(9)
MIB = 1 << 20


def read_at(path, offset, n_bytes=4096):
    with path.open("rb", buffering=0) as file:
        return os.pread(file.fileno(), n_bytes, offset)


def put_shards(server, n_shards=9):
    contents = craft_shards([TENSORS[i::n_shards] for i in range(n_shards)])
    names = [f"a set/m-{i + 1:05}-of-{n_shards:05}.gguf" for i in range(n_shards)]
    return list(map(server.put, names, contents))


def test_mounting_fetches_only_the_header(server, large, mount):
    url = server.put("m.gguf", large)
    mounted = mount(url)
    summary = (mounted / "info/summary").read_text()
    assert server.n_sent() <= 65537
    assert f"source: {url}\n" in summary and "file: m.gguf\n" in summary
    assert "is on a server, and so is never written; mount with -o overlay" in mounted.stderr
    assert (mounted / "model.gguf").read_bytes() == large
    assert server.n_sent() == len(large) + 1
    assert len(server.requests) < 80


@pytest.mark.parametrize("direction", [1, -1])
def test_a_mapping_is_fetched_in_large_requests(server, large, mount, direction):
    path = mount(server.put("m.gguf", large), "cache=none") / "model.gguf"
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        mapped.madvise(mmap.MADV_RANDOM)  # so that each page is a read of its own
        # In a child, since a page fault keeps the lock that the mock's threads need.
        if (child := os.fork()) == 0:
            os._exit(mapped[:: 4096 * direction] != large[:: 4096 * direction])
        assert os.waitpid(child, 0)[1] == 0
    assert len(server.requests) < 80


def test_one_value_costs_one_block(server, large, mount):
    mounted = mount(server.put("m.gguf", large), "direct_io")
    for offset in 30 * MIB, 10 * MIB, 20 * MIB:
        assert read_at(mounted / "model.gguf", offset, 4) == large[offset : offset + 4]
    assert server.n_sent() == 1 + 4 * 65536


def test_shards_open_at_once(server, whole):
    """The mock answers about none of the other eight until it has been asked about all."""
    urls = put_shards(server)

    def together(it):
        if "00004" not in it.seen.path:
            with server.changed:
                server.changed.wait_for(lambda: len({r.path for r in server.requests}) == 9, 5)
        server.answer(it) if len({r.path for r in server.requests}) in (1, 9) else it.reply(400)

    server.always = together
    assert whole(urls[3]) == craft([ARCHITECTURE], TENSORS)


def test_shards_share_the_password_and_query_which_nothing_shows(server, mount, ranges, ggufs):
    urls = put_shards(server, 3)
    url = urls[0].replace("//", "//me:hunter2@") + "?key=hunter3#part"
    mounted = mount(url)
    shown = mounted.stderr + (mounted / "info/summary").read_text() + mounted.errors()
    assert "shards: 3" in shown
    basic = "Basic " + base64.b64encode(b"me:hunter2").decode()
    assert all(r.headers["Authorization"] == basic for r in server.requests)
    assert all(r.query == {"key": ["hunter3"]} for r in server.requests)
    del server.files["/a set/m-00003-of-00003.gguf"]
    shown += (missing := refusal(ggufs, url))
    assert "m-00003-of-00003.gguf: the server has no such file" in missing
    with open("/proc/mounts", errors="replace") as table:
        assert "hunter" not in shown + table.read()
    assert not any(b"hunter" in path.read_bytes() for path in ranges.iterdir())
    assert b"missing shards: 1" in ggufs("cat", "-o", "salvage", url, "info/summary").stdout


def test_an_address_as_it_is_pasted(server, small, whole):
    server.put("my mödel.gguf", small)
    assert whole(f" {server.url.upper()}/my mödel.gguf\r\n") == small


def test_a_path_that_exists_wins(server, small, other, whole, tmp_path):
    url = server.put("m.gguf", small)
    (tmp_path / url).parent.mkdir(parents=True)
    (tmp_path / url).write_bytes(other)
    assert whole(url, cwd=tmp_path) == other
    assert not server.requests


@pytest.mark.parametrize("code", [301, 302, 303, 307, 308])
def test_redirects_are_followed_once(server, small, whole, code):
    with Server() as second:
        second.put("real/m.gguf", small)
        second.faults = [status(code, Location="../real/m.gguf")]
        server.always = status(code, Location=f"{second.url}/old/m.gguf")
        assert whole(f"{server.url}/m.gguf") == small
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (status(401), "wants a password"),
        (status(403), "forbids it"),
        (status(404), "no such file; check the address (HTTP 404)"),
        (status(418), "(HTTP 418)"),
        (status(302), "(HTTP 302)"),
        (status(429), "too many requests"),
        (status(429, Retry_After=86400), "asks to be tried again in 86400 s"),
        (status(503), "in trouble (HTTP 503); check the address and the network"),
        (status(404, X_Error_Message="\x1b[2Jgone"), r"'\x1b[2Jgone'"),
        (status(302, Location="/m.gguf"), "redirects more than 10 times"),
        (status(302, Location="file:///dev/zero"), "'file', and only http and https are followed"),
        (status(302, Location="ftp://127.0.0.1/m"), "'ftp', and only http and https"),
        (status(302, Location="http://[nonsense"), "no valid URL"),
        (status(200, Content_Type="text/html; charset=utf-8"), "it is a web page"),
        (with_headers(Content_Range="bytes 1-1/1200000"), "another range"),
        (with_headers(Content_Range="bytes 0-0/*"), "did not give the file's size"),
        (with_headers(Content_Encoding="gzip"), "packed as 'gzip'"),
        (servers.hanging_up, "check the address and the network"),
        (cut(0), "check the address and the network"),
        (servers.stalling, "silent for 1 s"),
    ],
)
def test_a_failure_is_one_sentence(server, small, ggufs, answer, words):
    url, server.always = server.put("m.gguf", small), answer
    sentence = refusal(ggufs, url, "retries=0", "timeout=1")
    assert words in sentence and f"cannot fetch {url}: " in sentence


def test_no_server(server, ggufs):
    server.server_close()
    assert "check the address and the network" in refusal(ggufs, server.url, "retries=1")


@pytest.mark.parametrize(
    "faults",
    [
        [status(500), status(502)],
        [status(408), servers.hanging_up],
        [cut(100), cut(30_000), cut(0)],
        [servers.stalling_after(20_000)],
    ],
    ids=["5xx", "hung up", "cut", "stalled"],
)
def test_passing_failures_are_retried(server, small, whole, faults):
    server.faults = [server.answer, *faults]
    assert whole(server.put("m.gguf", small), "timeout=1") == small
    assert not server.faults
    assert server.n_sent() == len(small) + 1


def test_a_transfer_that_is_always_cut_gets_there(server, small, whole):
    server.always = cut(50_000)
    assert whole(server.put("m.gguf", small), "retries=0") == small


def test_waits_grow(server, small, whole):
    server.faults = [status(503)] * 3
    assert whole(server.put("m.gguf", small)) == small
    times = [request.time for request in server.requests]
    assert all(times[i + 1] - times[i] >= 0.25 * 2**i for i in range(3))


@pytest.mark.parametrize("form", ["seconds", "date", "quota"])
def test_the_wait_that_is_asked_for_is_kept(server, small, whole, form):
    def refuse(it):
        headers = {
            "seconds": {"Retry-After": 1},
            "date": {"Retry-After": email.utils.formatdate(time.time() + 2, usegmt=True)},
            "quota": {"RateLimit": '"resolvers";r=0;t=1'},
        }
        it.reply(429, headers[form])

    server.faults = [refuse]
    assert whole(server.put("m.gguf", small)) == small
    assert server.requests[1].time - server.requests[0].time >= 1


def test_a_server_that_ignores_ranges(server, small, large, whole, ggufs):
    server.always = servers.ignoring_range
    assert whole(server.put("small.gguf", small)) == small
    assert "ignores requests for a range" in refusal(ggufs, server.put("large.gguf", large))


@pytest.mark.parametrize("sign", ["etag", "date", "size"])
def test_a_replaced_file_is_an_error_and_never_a_mix(server, small, other, mount, whole, sign):
    def describe(day):
        date = f"Mon, 0{day} Jan 2024 00:00:00 GMT" if sign == "date" else None
        server.always = None if sign == "etag" else with_headers(ETag=None, Last_Modified=date)

    describe(1)
    mounted = mount(url := server.put("m.gguf", small))
    assert ("neither an ETag nor a date" in mounted.stderr) == (sign == "size")
    describe(8)
    server.put("m.gguf", other := other + bytes(32 if sign == "size" else 0))
    with pytest.raises(OSError):
        read_at(mounted / "model.gguf", MIB)
    assert "has changed on the server since it was opened" in mounted.errors()
    assert whole(url) == other


def test_the_mount_works_again_when_the_network_is_back(server, large, mount):
    mounted = mount(server.put("m.gguf", large), "retries=0")
    server.always = servers.hanging_up
    with pytest.raises(OSError):
        (mounted / "model.gguf").read_bytes()
    assert "model.gguf: cannot fetch" in mounted.errors()
    server.always = None
    assert (mounted / "model.gguf").read_bytes() == large
    assert len(server.requests) < 120


@pytest.mark.parametrize("option", ["ro", "direct_io"])
@pytest.mark.parametrize(
    "reader", [["cat"], [sys.executable, "-c", "import sys; open(sys.argv[1], 'rb').read()"]]
)
def test_ctrl_c_ends_a_waiting_read(server, small, mount, reader, option):
    """Python handles the signal, and so is not simply killed. No byte of the tensor comes, since
    after a short read it would read again before it looks at signals."""

    def stall_last_tensor(it):
        is_late = int(it.headers["Range"].split("-")[1]) > 800_000
        servers.stalling(it) if is_late else server.answer(it)

    mounted = mount(server.put("m.gguf", small), "timeout=1000", option)
    n_before, server.always = len(server.requests), stall_last_tensor
    with subprocess.Popen([*reader, mounted / "tensors/t2"], stderr=subprocess.PIPE) as process:
        server.await_request(n_before)
        assert (mounted / "metadata/general.architecture").read_text() == f"{ARCHITECTURE[2]}\n"
        assert read_at(mounted / "model.gguf", 300_000) == small[300_000:304_096]
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT) == -signal.SIGINT
    mounted.unmount()


@pytest.mark.parametrize("n_answered", [0, 1])
@pytest.mark.parametrize("command", [["pull", "URL"], ["rm", "URL", "x"], ["-f", "URL", "."]])
def test_ctrl_c_ends_a_waiting_command(server, small, tmp_path, command, n_answered):
    url = server.put("m.gguf", small)
    server.faults, server.always = [server.answer] * n_answered, servers.stalling
    command = [GGUFS, "-o", "timeout=1000", *(url if word == "URL" else word for word in command)]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        server.await_request(n_answered)
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT) != 0


def test_https(server, small, whole, ggufs, tmp_path, monkeypatch):
    with Server(pem := servers.certificate(tmp_path)) as secure:
        url = secure.put("m.gguf", small)
        assert "set SSL_CERT_FILE" in refusal(ggufs, url)
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert whole(url) == small
        secure.always = status(302, Location=server.put("m.gguf", small))
        assert "plain http from https, which is not followed" in refusal(ggufs, url)
    assert not server.requests


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_many_readers_on_a_bad_line(server, large, mount, tmp_path, build):
    """With a cache that is too small, so that it is emptied under them."""
    generator = random.Random(1)
    log = f"log_path={tmp_path}/report"
    environment = os.environ | {f"{kind}SAN_OPTIONS": log for kind in ("A", "UB", "T")}
    options = "direct_io", "cache_size=6M", "retries=20"
    binary = program(f"build/{build}/ggufs")
    mounted = mount(server.put("m.gguf", large), *options, binary=binary, env=environment)
    server.faults = generator.choices([server.answer, cut(70_000), status(503)], [8, 3, 1], k=150)

    def read(seed):
        generator = random.Random(seed)
        for _ in range(10):
            offset, n_bytes = generator.randrange(len(large)), int(2 ** generator.uniform(0, 21))
            found = read_at(mounted / "model.gguf", offset, n_bytes)
            assert found == large[offset : offset + n_bytes]

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(read, range(6)))
    assert "fetched: " in (mounted / "info/summary").read_text()
    mounted.unmount()
    assert [path.read_text() for path in tmp_path.glob("report*")] == []
