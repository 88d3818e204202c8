"""ggufs run, tokenize, render, perplexity and bench."""

import json
import math
import os
import re
import resource

import pytest

from tools import models
from tools.paths import GGUFS
from tools.running import on_terminal, run
from tools.talking import reciting

TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}:{{ m.content }}]{% endfor %}"
    "{% if tools %}{{ tools | tojson }}{% endif %}{{ eos_token if add_generation_prompt }}"
)


@pytest.fixture
def model(tmp_path):
    return reciting(tmp_path / "m.gguf", b"OK!\n", template=TEMPLATE)


def failure(ggufs, *arguments, status=1, **options):
    done = ggufs(*arguments, check=False, **options)
    assert (done.returncode, done.stdout) == (status, b"")
    return done.stderr.decode()


def test_run_takes_an_argument_exactly_and_input_as_a_message(ggufs, model):
    assert ggufs("run", model, "a").stdout == b"OK!\n\n"
    assert ggufs("run", "-o", "raw", model, input="O\n").stdout == b"K!\n\n"
    assert ggufs("run", "-o", "raw", model, "O\n").stdout == b"\n"


def test_tokenize_parses_control_tokens_and_adds_none(ggufs, tmp_path):
    model = models.tiny(tmp_path / "m.gguf")
    assert ggufs("tokenize", model, input="<|im_start|>a b</s>").stdout == b"3 314 315 2\n"
    assert ggufs("tokenize", model, input="").stdout == b"\n"


def test_render_passes_on_every_variable(ggufs, model):
    messages = [{"role": "user", "content": "é"}]
    given = {"messages": messages, "tools": [{"name": "f"}], "add_generation_prompt": True}
    rendered = ggufs("render", model, input=json.dumps(given)).stdout.decode()
    assert rendered == '<s>[user:é][{"name": "f"}]</s>'
    rendered = ggufs("render", "-o", "system=s", model, input=json.dumps(messages)).stdout.decode()
    assert rendered == "<s>[system:s][user:é]"


def test_render_takes_the_tool_template_only_for_tools(ggufs, tmp_path):
    keys = {"tokenizer.chat_template.tool_use": "tools", "tokenizer.ggml.model": "unheard-of"}
    model = models.tiny(tmp_path / "m.gguf", template="plain", keys=keys)
    assert ggufs("render", model, input='{"messages": []}').stdout == b"plain"
    assert ggufs("render", model, input='{"messages": [], "tools": []}').stdout == b"tools"


def test_render_says_what_is_wrong(ggufs, model, tmp_path):
    assert "line 2" in failure(ggufs, "render", model, input="{\n'messages': []}")
    assert "UTF-16" in failure(ggufs, "render", model, input="[]".encode("utf-16"))
    plain = models.tiny(tmp_path / "plain.gguf")
    assert "no chat template" in failure(ggufs, "render", plain, input="[]")


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (1 << 30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


@pytest.mark.parametrize(
    ("command", "path"),
    [("run", []), ("render", []), ("tokenize", []), ("perplexity", ["/dev/zero"])],
)
def test_endless_input_is_refused_under_caps(model, command, path):
    endless = ("sh", "-c", '"$@" </dev/zero', "-", GGUFS, command, model, *path)
    assert "longer than the limit" in failure(run, *endless, preexec_fn=capped)


def test_the_longest_message_is_refused_for_its_tokens_under_caps(ggufs, model):
    sentence = failure(ggufs, "run", model, input=b"a" * (2**24 - 100), preexec_fn=capped)
    assert "but the context holds 1024" in sentence


def test_a_greedy_template_is_refused_under_caps(ggufs, tmp_path):
    doubling = "{% set n = namespace(v='a') %}{% for _ in range(99) %}{% set n.v = n.v ~ n.v %}"
    model = models.tiny(tmp_path / "m.gguf", template=doubling + "{% endfor %}")
    assert "than the limit" in failure(ggufs, "run", model, "a", preexec_fn=capped)


def test_perplexity_scores_the_second_half_of_whole_chunks(ggufs, model, tmp_path):
    text = tmp_path / "text"
    # In each chunk only the last three tokens are predicted. `K` follows `O` with a logit of 32,
    # and `x` has 0 where `O` has 32.
    text.write_text("????xOKx" + "????xxOK" + "???")
    scored = ggufs("perplexity", "-o", "context=8", model, text).stdout.decode()
    assert scored.endswith(" over 2 x 8 tokens\n")
    assert math.log(float(scored.split()[1])) == pytest.approx(2 * 32 / 6, rel=1e-3)
    assert b" over 1 x 8 " in ggufs("perplexity", "-o", "context=8,chunks=1", model, text).stdout
    assert "19 tokens but a chunk takes 512" in failure(ggufs, "perplexity", model, text)
    assert "absent" in failure(ggufs, "perplexity", model, tmp_path / "absent")


def test_perplexity_shows_progress_from_the_start(model, tmp_path):
    (text := tmp_path / "text").write_text("????xOKx" * 2)
    shown = on_terminal("perplexity", "-o", "context=8", model, text).decode()
    lines = re.findall(r"\r(.*?)\033\[K", shown)
    assert lines[:2] == ["tokenizing the text", "loading the weights"]
    assert lines[2:4] == ["chunk 1 of 2, 0%", "chunk 1 of 2, 25%"] and lines[-1] == ""
    assert re.fullmatch(r"chunk 2 of 2, 75%, \d+ s left: perplexity [\d.]+", lines[-2])


def test_after_two_seconds_perplexity_tells_a_log_too(model, tmp_path):
    os.mkfifo(text := tmp_path / "text")
    script = '(sleep 2; echo "????xOKx") >"$2" & "$0" perplexity -o context=8 "$1" "$2"'
    assert run("sh", "-c", script, GGUFS, model, text).stderr == b"ggufs: loading the weights\n"


def test_bench_reports_both_phases_even_without_a_tokenizer(ggufs, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", "qwen35", keys={"tokenizer.ggml.model": None})
    options = "threads=1,isa=portable,prompt=20,decode=5,depth=9,rounds=2"
    report = ggufs("bench", "-o", options, model).stdout.decode()
    assert report.startswith("kernels  portable\nthreads  1\n")
    phases = re.findall(r"(\w+) +([\d.]+) tokens/s \((\d+) tokens at depth 9\)", report)
    assert [(name, n) for name, _, n in phases] == [("prompt", "20"), ("decode", "5")]
    assert all(float(rate) > 0 for _, rate, _ in phases)
    assert "rounds" in failure(ggufs, "bench", "-o", "rounds=0", model, status=2)
