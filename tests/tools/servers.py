"""Mock servers on the loopback interface: a plain one, and Hugging Face's hub with its CDN.

server.files["/m.gguf"] = content        bytes, or anything with a length and slices
server.faults = [status(503), cut(100)]  each takes one request, in order
server.always = ignoring_range           takes every request
"""

import contextlib
import hashlib
import json
import re
import socket
import ssl
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

from tools.running import TIMEOUT, run

SLICE_BYTES = 1 << 18


@dataclass
class Request:
    path: str
    query: dict
    headers: dict
    time: float
    span: range = range(0)  # of the file, as far as it was sent


class Pacer:
    """Lets so many bytes a second through, to whichever threads share it."""

    def __init__(self, rate):
        self.rate, self.lock, self.free_at = rate, threading.Lock(), 0.0

    def reserve(self, n_bytes):
        """When they will have passed. A late thread may make up for 5 ms, as buffers allow."""
        with self.lock:
            self.free_at = max(self.free_at, time.monotonic() - 0.005) + n_bytes / self.rate
            return self.free_at


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        rate = self.server.connection_rate
        self.pacers = [Pacer(rate), self.server.link] if rate else []
        with contextlib.suppress(OSError):
            super().handle()

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        self.seen = Request(
            unquote(url.path), parse_qs(url.query), dict(self.headers), time.monotonic()
        )
        with server.changed:
            server.requests.append(self.seen)
            answer = server.faults.pop(0) if server.faults else server.always or server.answer
            server.changed.notify_all()
        time.sleep(server.latency)
        answer(self)

    do_HEAD = do_GET

    def start(self, code, headers):
        self.send_response(code)
        for name, value in headers.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()

    def reply(self, code, headers=None, body=b""):
        self.start(code, {"Content-Length": len(body)} | (headers or {}))
        if self.command == "GET":
            self.wfile.write(body)

    def send_file(self, content=None, headers=None, *, honours_range=True, limit=None):
        """`limit` is how many bytes are sent of those that the headers promise."""
        content = self.server.files[self.seen.path] if content is None else content
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        first, end, code, own = 0, len(content), 200, {"ETag": self.server.etag(content)}
        if asked and honours_range:
            first, end, code = int(asked[1]), min(int(asked[2]) + 1, end), 206
            if first >= end:
                return self.reply(416)
            own["Content-Range"] = f"bytes {first}-{end - 1}/{len(content)}"
        self.start(code, own | {"Content-Length": end - first} | (headers or {}))
        end = first if self.command == "HEAD" else end if limit is None else min(end, first + limit)
        for at in range(first, end, SLICE_BYTES):
            part = content[at : min(at + SLICE_BYTES, end)]
            due = max((pacer.reserve(len(part)) for pacer in self.pacers), default=0)
            time.sleep(max(0, due - time.monotonic()))
            self.seen.span = range(first, at + len(part))
            self.wfile.write(part)


def status(code, **headers):
    return lambda it: it.reply(code, {k.replace("_", "-"): v for k, v in headers.items()})


def with_headers(**headers):
    return lambda it: it.send_file(None, {k.replace("_", "-"): v for k, v in headers.items()})


def cut(n_bytes):
    def answer(it):
        it.send_file(limit=n_bytes)
        it.close_connection = True

    return answer


def hanging_up(it):
    it.close_connection = True


def stalling(it):
    """It sends nothing, until the client leaves."""
    it.connection.recv(1)
    it.close_connection = True


def stalling_after(n_bytes):
    def answer(it):
        it.send_file(limit=n_bytes)
        stalling(it)

    return answer


def ignoring_range(it):
    it.send_file(honours_range=False)


def certificate(folder):
    """A file with a new key and its certificate for 127.0.0.1, which is its own authority."""
    path = folder / "server.pem"
    key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"
    name = "-subj", "/CN=mock", "-addext", "subjectAltName=IP:127.0.0.1"
    path.write_bytes(run("openssl", "req", "-x509", *key, *name).stdout)
    return path


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, pem=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if pem:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(pem)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if pem else ''}://127.0.0.1:{self.server_port}"
        self.files, self.faults, self.always, self.requests = {}, [], None, []
        self.latency, self.link, self.connection_rate = 0, None, None
        self.changed, self._contents = threading.Condition(), {}
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def _accept(self):
        while True:
            try:
                self.process_request(*self.get_request())
            except (ssl.SSLError, ConnectionError):
                continue
            except OSError:
                return

    def server_close(self):
        """From now on its port refuses connections."""
        if self._thread.is_alive():
            self.always = hanging_up
            self.socket.shutdown(socket.SHUT_RDWR)
            self._thread.join()
            self.socket.close()

    def put(self, name, content):
        """Returns its URL."""
        self.files[f"/{name}"] = content
        return f"{self.url}/{quote(name)}"

    def etag(self, content):
        self._contents[id(content)] = content  # so that no other gets its id
        return f'"{id(content):x}"'

    def answer(self, it):
        it.send_file() if it.seen.path in self.files else it.reply(404)

    def n_sent(self):
        return sum(len(request.span) for request in self.requests)

    def await_request(self, n_before):
        with self.changed:
            assert self.changed.wait_for(lambda: len(self.requests) > n_before, TIMEOUT)


class Cdn(Server):
    """It takes only the current signature."""

    signature = 0

    def answer(self, it):
        is_signed = it.seen.query.get("signature") == [f"secret{self.signature}"]
        super().answer(it) if is_signed else it.reply(403)


class Hub(Server):
    """One repository, `owner/repo`. Large files are redirected to the CDN."""

    def __init__(self):
        super().__init__()
        self.cdn, self.commits, self.branches, self.digests = Cdn(), {}, {}, {}
        self.page_size, self.token = 1000, None

    def server_close(self):
        self.cdn.server_close()
        super().server_close()

    def push(self, files, branch="main", digests=None):
        """Returns the commit. `digests` are published in place of the true ones."""
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit], self.branches[branch] = files, commit
        for path, content in files.items():
            digest = (digests or {}).get(path) or self._digest(path, content)
            self.digests[commit, path], self.cdn.files[f"/{digest}"] = digest, content
        return commit

    @staticmethod
    def _digest(path, content):
        if path.endswith((".gguf", ".safetensors")):
            return hashlib.sha256(content).hexdigest()
        return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()

    def answer(self, it):
        forms = (
            r"/api/models/([^/]+/[^/]+)/(revision|tree)/([^/?]+)(.*)|/(.+?)/(resolve)/(.+?)/(.+)"
        )
        match = re.fullmatch(forms, it.path)
        if not match:
            return it.reply(404)
        repository, what, revision, path = (unquote(x) for x in match.groups() if x is not None)
        if repository != "owner/repo":
            return it.reply(401, {"X-Error-Code": "RepoNotFound"})
        if self.token and it.headers.get("Authorization") != f"Bearer {self.token}":
            return it.reply(401, {"X-Error-Code": "GatedRepo"})
        commit = self.branches.get(revision, revision)
        if commit not in self.commits:
            return it.reply(404, {"X-Error-Code": "RevisionNotFound"})
        getattr(self, f"_{what}")(it, commit, path)

    def _revision(self, it, commit, _):
        about = {"id": "owner/repo", "sha": commit, "lastModified": "2024-02-19T10:57:45.000Z"}
        it.reply(200, body=json.dumps(about).encode())

    def _tree(self, it, commit, _):
        entries = [{"type": "directory", "oid": "0" * 40, "size": 0, "path": "folder"}]
        for path, content in self.commits[commit].items():
            digest, size = self.digests[commit, path], len(content)
            entries.append({"type": "file", "oid": digest[:40], "size": size, "path": path})
            if len(digest) == 64:
                entries[-1] |= {"oid": "1" * 40, "lfs": {"oid": digest, "size": size}}
        start = int(it.seen.query.get("cursor", [0])[0])
        end = start + self.page_size
        link = f'<{self.url}{it.seen.path}?recursive=true&cursor={end}>; rel="next"'
        headers = {"Link": link if end < len(entries) else None}
        it.reply(200, headers, json.dumps(entries[start:end]).encode())

    def _resolve(self, it, commit, path):
        if path not in self.commits[commit]:
            return it.reply(404, {"X-Error-Code": "EntryNotFound"})
        digest, content = self.digests[commit, path], self.commits[commit][path]
        if len(digest) == 40:
            return it.send_file(content, {"X-Repo-Commit": commit, "ETag": f'"{digest}"'})
        linked = {"X-Linked-Etag": f'"{digest}"', "X-Linked-Size": len(content)}
        location = f"{self.cdn.url}/{digest}?signature=secret{self.cdn.signature}"
        it.reply(302, linked | {"X-Repo-Commit": commit, "Location": location})
