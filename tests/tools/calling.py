"""ggufs serve on a free port of loopback, and its callers: good, bad and impatient ones."""

import collections
import http.client
import json
import random
import re
import socket
import struct
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from tools.paths import GGUFS
from tools.running import TIMEOUT
from tools.talking import reciting

CHAT, COMPLETIONS, EMBEDDINGS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"
HELLO = [{"role": "user", "content": "hello"}]
HERMES = (
    "{{ tools | tojson }}{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>"
    "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
)
# With ROOMY among the server's options, only a cancel ends this request.
ROOMY = "context=16777216"
ENDLESS = {"messages": HELLO, "ignore_eos": True, "max_tokens": -1}


class Address:
    """Where a server said that it listens."""

    def __init__(self, announcement):
        found = re.search(r"at (http://\[?(127\.0\.0\.1|::1)\]?:(\d+)/v1)", announcement)
        assert found, announcement
        self.url, self.host, self.port = found[1], found[2], int(found[3])

    def client(self, api_key="none"):
        """OpenAI's own, which is slow to import. It tries once, and uses no proxy."""
        import openai

        direct = openai.DefaultHttpxClient(trust_env=False, verify=False)
        return openai.OpenAI(
            base_url=self.url, api_key=api_key, max_retries=0, timeout=TIMEOUT, http_client=direct
        )

    def connect(self):
        return socket.create_connection((self.host, self.port), TIMEOUT)

    def send(self, path, body=None, headers=None, method=None):
        """An open connection, with the request sent. `body` is bytes, or a value to dump."""
        connection = http.client.HTTPConnection(self.host, self.port, TIMEOUT)
        method = method or ("GET" if body is None else "POST")
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request(method, path, body, headers or {})
        return connection

    def ask(self, *request, **more):
        """The status, and the JSON of the reply."""
        connection = self.send(*request, **more)
        reply = connection.getresponse()
        outcome = reply.status, json.load(reply)
        connection.close()
        return outcome

    def say(self, **members):
        status, reply = self.ask(CHAT, {"messages": HELLO} | members)
        assert status == 200, reply
        return reply["choices"][0]["message"]["content"]


class Server(Address):
    def __init__(self, model, *options, binary=GGUFS, **process_options):
        command = [binary, "serve", "-o", ",".join(["listen=0", *options]), model]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, **process_options)
        try:
            super().__init__(self.process.stderr.readline().decode())
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def stop(self):
        """Its exit status, and what it printed after the announcement."""
        self.process.terminate()
        complaints = self.process.communicate(timeout=TIMEOUT)[1].decode()
        return self.process.returncode, complaints


def head(path, n_bytes, *lines):
    lines = f"POST {path} HTTP/1.1", "Host: localhost", f"Content-Length: {n_bytes}", *lines
    return "\r\n".join([*lines, "", ""]).encode()


class Load:
    """Callers of a ROOMY server with the model of `write_model`. Many of them go away."""

    SCHEMA = {"type": "object", "properties": {"a": {"type": "boolean"}}, "required": ["a"]}
    SCHEMA |= {"additionalProperties": False}
    SCRIPT = "0123456789"

    def __init__(self, address):
        self.address = address

    @classmethod
    def write_model(cls, path):
        """It recites SCRIPT, knows of tools, and embeds too."""
        keys = {"pooling_type": 1}
        return reciting(path, cls.SCRIPT.encode(), template=HERMES, keys=keys)

    def messages(self, rng):
        return [{"role": "user", "content": "".join(rng.choices("abc ", k=rng.randrange(1, 60)))}]

    def whole(self, rng):
        members = rng.choice([{}, {"n": 3}, {"logprobs": True, "top_logprobs": 3}])
        assert self.address.say(messages=self.messages(rng), **members) == self.SCRIPT

    def streamed(self, rng):
        connection = self.address.send(CHAT, {"messages": self.messages(rng), "stream": True})
        assert connection.getresponse().read().endswith(b"data: [DONE]\n\n")
        connection.close()

    def constrained(self, rng):
        schema = self.SCHEMA | {"title": str(rng.random())}
        assert json.loads(self.address.say(schema=schema))["a"] in (True, False)

    def with_tools(self, rng):
        name = f"f{rng.randrange(10**6)}"
        tools = [{"type": "function", "function": {"name": name, "parameters": self.SCHEMA}}]
        members = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
        reply = self.address.ask(CHAT, {"messages": HELLO} | members)[1]
        assert reply["choices"][0]["message"]["tool_calls"][0]["function"]["name"] == name

    def embedded(self, rng):
        texts = [self.messages(rng)[0]["content"] for _ in range(3)]
        assert len(self.address.ask(EMBEDDINGS, {"input": texts})[1]["data"]) == 3

    def refused(self, rng):
        body = rng.choice([b"{", {"messages": 1}, {"messages": HELLO, "context": 2}])
        assert self.address.ask(CHAT, body)[0] == 400

    def drop(self, rng, channel):
        if rng.random() < 0.5:  # a reset, as when a caller is killed with data unread
            channel.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        channel.close()

    def begin_endless(self, rng, **members):
        body = json.dumps(ENDLESS | {"n": rng.choice([1, 2])} | members).encode()
        channel = self.address.connect()
        channel.sendall(head(CHAT, len(body)) + body)
        return channel

    def dropped_while_sending(self, rng):
        channel = self.address.connect()
        channel.sendall((head(CHAT, 9000) + b" " * 8000)[: rng.choice([0, 20, 8000])])
        self.drop(rng, channel)

    def dropped_at_once(self, rng):
        self.drop(rng, self.begin_endless(rng, stream=rng.random() < 0.5))

    def dropped_while_waiting(self, rng):
        channel = self.begin_endless(rng)
        self.whole(rng)
        self.drop(rng, channel)

    def dropped_while_streaming(self, rng):
        channel = self.begin_endless(rng, stream=True, logprobs=rng.random() < 0.5)
        assert channel.recv(4096).startswith(b"HTTP/1.1 200")
        self.drop(rng, channel)

    def run(self, seconds, seed, n_callers=8, pause=0.0):
        """How often each thing was done. Each caller does each at least once."""
        deeds = [self.whole, self.streamed, self.constrained, self.with_tools, self.embedded]
        deeds += [self.refused, self.dropped_while_sending, self.dropped_at_once]
        deeds += [self.dropped_while_waiting, self.dropped_while_streaming]
        deadline = time.monotonic() + seconds

        def call(number):
            rng, done = random.Random(f"{seed} {number}"), collections.Counter()
            while not done or time.monotonic() < deadline:
                for deed in rng.sample(deeds, len(deeds)):
                    deed(rng)
                    done[deed.__name__] += 1
                    time.sleep(pause)
            return done

        with ThreadPoolExecutor(n_callers) as callers:
            return sum(callers.map(call, range(n_callers)), collections.Counter())
