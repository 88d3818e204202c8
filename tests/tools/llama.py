"""llama.cpp's programs, our oracle.

Those that print through its logging thread, as llama-completion does, lose or repeat output at
exit. llama-simple and llama-tokenize print directly, and llama-server answers over a socket.
"""

import http.client
import json
import os
import socket
import subprocess
import tempfile
import time

from tools.paths import LLAMA_BIN
from tools.running import TIMEOUT, run


def post(path, route, request):
    """The status and the body of the reply, or None if nothing listens yet."""
    with socket.socket(socket.AF_UNIX) as channel:
        if channel.connect_ex(path) != 0:
            return None
        connection = http.client.HTTPConnection("localhost")
        connection.sock = channel
        connection.request("POST", route, json.dumps(request))
        reply = connection.getresponse()
        return reply.status, json.load(reply)


class Llama:
    def is_installed(self):
        return (LLAMA_BIN / "llama-simple").exists()

    def run(self, name, *arguments, **options):
        """`name` is without its prefix: "quantize", "gguf-split"."""
        return run(LLAMA_BIN / f"llama-{name}", *arguments, **options)

    def continued(self, model, prompt, n_tokens, **options):
        """The finished process of a greedy run. It prints the prompt's tokens, then the rest."""
        environment = os.environ | {"OMP_THREAD_LIMIT": "1", "GGML_NO_BACKTRACE": "1"}
        return self.run("simple", "-m", model, "-n", n_tokens, prompt, env=environment, **options)

    def complete(self, model, prompt, n_tokens):
        """The greedy continuation alone, with special tokens spelled."""
        printed = self.continued(model, prompt, n_tokens).stdout
        return printed.split(prompt.encode(), 1)[1].removesuffix(b"\n")

    def loads(self, model):
        """Whether it loads the whole model and generates a token."""
        return self.continued(model, "a", 1, check=False).returncode == 0

    def ask_server(self, model, route, *flags, **request):
        """llama-server's reply to one request, or None if it refuses to start with the model."""
        with tempfile.TemporaryDirectory() as folder:
            path = f"{folder}/llama.sock"
            command = [LLAMA_BIN / "llama-server", "-m", model, "--host", path, "--no-warmup"]
            command += ["-c", "256", "-t", "1", "-np", "1", "--fit", "off", "--log-disable"]
            command += ["-fa", "off", "-ctk", "f32", "-ctv", "f32", *flags]  # its most exact
            server = subprocess.Popen(command, stderr=subprocess.DEVNULL)
            try:
                deadline = time.monotonic() + TIMEOUT
                while server.poll() is None:
                    assert time.monotonic() < deadline, "llama-server did not start"
                    try:
                        reply = post(path, route, request)
                    except ConnectionError:  # it is giving up on the model
                        reply = None
                    if reply and reply[0] != http.client.SERVICE_UNAVAILABLE:
                        assert reply[0] == http.client.OK, reply
                        return reply[1]
                    time.sleep(0.02)
                return None
            finally:
                server.kill()
                server.wait()

    def tokenize(self, model, text):
        """With special tokens parsed and no BOS."""
        flags = ("--stdin", "--ids", "--no-bos", "--no-escape", "--log-disable")
        return json.loads(self.run("tokenize", "-m", model, *flags, input=text).stdout)
