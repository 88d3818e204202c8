"""ggufs chat, ggufs run on a terminal or with two sources, and tokenize's other forms."""

import signal

import pytest

from tools import models
from tools.talking import reciting
from tools.terminals import CTRL_C, CTRL_D, LEFT, UP, Terminal
from tools.vocabularies import random_text, vocabulary_for

# To a last message that ends in `?` it answers with an error, which shows what it was sent.
TELLING = (
    "{% if messages[-1].content.endswith('?') %}"
    "{{ raise_exception('<' ~ messages | map(attribute='content') | join('|') "
    "| replace('\\n', '/') | replace('\\t', '~') ~ '>') }}{% endif %}" + models.CHATML
)
PROMPT = "\033[?2004h> "
ENDLESS = "ignore_eos,max_tokens=-1,context=16777216,threads=1"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return reciting(tmp_path_factory.mktemp("terminal") / "m.gguf", b"OK!", template=TELLING)


def enter(terminal, keys):
    """What is shown from the end of the editing to the next prompt."""
    terminal.type(keys + "\r")
    terminal.expect("\033[?2004l")
    return terminal.expect(PROMPT)


@pytest.fixture
def chat(model):
    with Terminal("chat", model, LC_ALL="C") as terminal:
        assert "Ctrl-D" in terminal.expect(PROMPT)
        yield terminal


def test_chat_remembers_until_it_is_reset(chat):
    assert enter(chat, "one") == "OK!\n\n"
    assert enter(chat, "  ") == ""
    assert "<one|OK!|two?>" in enter(chat, "two?")
    assert enter(chat, " /Reset ") == ""
    assert "</usr is where?>" in enter(chat, "/usr is where?")
    chat.type(CTRL_D)
    assert chat.finish()[0] == 0
    assert chat.modes() == chat.first_modes


def test_lines_are_edited_by_characters_and_recalled(chat):
    assert "<é日?>" in enter(chat, "é本?" + LEFT + "\x7f日")
    assert "<aé日?>" in enter(chat, UP + "\x01a")


def test_a_paste_is_one_message(chat):
    assert "<a/~b/c/d?>" in enter(chat, "\033[200~a\r\n\tb\rc\033[201~\033\rd?")


def test_options_are_set_between_turns(chat):
    assert enter(chat, "/set max_tokens 2") == ""
    assert enter(chat, "a").startswith("OK\nggufs: the answer was cut off by max_tokens")
    assert enter(chat, "/set max_tokens") + enter(chat, "/set system=be brief") == ""
    assert enter(chat, "b") == "OK!\n\n"
    assert "<be brief|a|OK|b|OK!|?>" in enter(chat, "?")
    assert "top_k cannot be 'x'" in enter(chat, "/set top_k x")
    assert "no option 'warmth'" in enter(chat, "/set warmth 1")
    assert "/reset" in enter(chat, "/help")
    chat.type("/exit\r")
    assert chat.finish()[0] == 0


def test_a_full_context_names_a_remedy_that_works(chat):
    enter(chat, "/set context 64")
    assert enter(chat, "a" * 20) == "OK!\n\n"
    refusal = enter(chat, "b" * 20)
    assert "the context holds 64" in refusal and "/reset" in refusal and "ctl" not in refusal
    enter(chat, "/reset")
    assert enter(chat, "b" * 20) == "OK!\n\n"


def test_ctrl_c_ends_an_answer_or_a_line_and_not_the_chat(model):
    with Terminal("chat", "-o", ENDLESS, model) as chat:
        chat.expect(PROMPT)
        chat.type("go\r")
        chat.expect("OK!OK!")
        chat.type(CTRL_C)
        chat.expect(PROMPT)
        for _ in range(50):  # some come while the line is being drawn
            chat.type("unsent")
            chat.expect("u")
            chat.type(CTRL_C)
            chat.expect(PROMPT)
        told = enter(chat, "?")
        assert "<go|OK!OK!" in told and "unsent" not in told


def test_a_signal_at_the_prompt_gives_the_terminal_back(chat):
    chat.process.terminate()
    assert chat.finish()[0] == -signal.SIGTERM
    assert chat.modes() == chat.first_modes


def test_chat_takes_a_turn_for_each_line_of_a_pipe(ggufs, model):
    assert ggufs("chat", model, input="a\n\nb").stdout == b"OK!\nOK!\n"
    done = ggufs("chat", model, input="\ufeffa\r\nb?\r\nc\r\n", check=False)
    assert (done.returncode, done.stdout) == (1, b"OK!\nOK!\n")
    assert b"<a|OK!|b?>" in done.stderr
    assert b"UTF-16" in ggufs("chat", model, input="a\n".encode("utf-16"), check=False).stderr


def test_a_models_controls_reach_a_pipe_and_no_terminal(ggufs, tmp_path):
    script = "\033]0;x\a\t\\\u009bé\r".encode()
    model = reciting(tmp_path / "m.gguf", script, template=models.CHATML)
    assert ggufs("run", model, "?").stdout == script + b"\n"
    shown = "\\x1b]0;x\\x07\t\\\\xc2\\x9bé\\r\n"
    with Terminal("run", model, "?") as terminal:
        assert terminal.finish() == (0, shown)
    with Terminal("chat", model) as terminal:
        terminal.expect(PROMPT)
        assert enter(terminal, "?") == shown + "\n"
    with Terminal("tokenize", "--decode", model) as terminal:
        terminal.type("32\n" + CTRL_D)
        assert terminal.finish()[1].endswith("32\n\\x1b\n")


def test_run_tells_a_terminal_that_it_waits_and_that_it_cut_the_answer(ggufs, model):
    with Terminal("run", "-o", "max_tokens=2", model) as terminal:
        assert "waiting" in terminal.expect("Ctrl-D")
        terminal.type("a\n" + CTRL_D)
        status, shown = terminal.finish()
    assert status == 0 and "\nOK\nggufs: the answer was cut off by max_tokens" in shown
    with Terminal("run", model, "a") as terminal:
        assert terminal.finish() == (0, "OK!\n")
    quiet = ggufs("run", "-o", "max_tokens=2", model, input="a")
    assert (quiet.stdout, quiet.stderr) == (b"OK\n", b"")


@pytest.mark.parametrize(
    ("arguments", "given", "message"),
    [
        (["a", "-"], "b?\n", "a/b?"),
        (["a: ", "-"], "\ufeffb?\r\n", "a: b?"),
        (["a?", "-"], "", "a?"),
        (["", "-"], "b?", "b?"),
        (["a?"], "b?", "a?"),
    ],
)
def test_standard_input_follows_the_prompt_if_asked(ggufs, model, arguments, given, message):
    done = ggufs("run", model, *arguments, input=given, check=False)
    assert f"<{message}>" in done.stderr.decode()


def test_run_explains_a_misplaced_word(ggufs, model):
    done = ggufs("run", model, "two", "words", check=False)
    assert done.returncode == 2 and b"in quotes" in done.stderr
    done = ggufs("run", model, "-", input="unread?")
    assert done.stdout == b"OK!\n" and b"taking - as the prompt" in done.stderr


def unescaped(line):
    return line.decode("unicode_escape").encode("latin-1")


def test_pieces_are_those_of_llama_cpp(ggufs, llama, tmp_path):
    model, text = models.tiny(tmp_path / "m.gguf"), "<|im_start|>a b\tc\\é\n\033</s>"
    theirs = llama.ask_server(model, "/tokenize", content=text, with_pieces=True)["tokens"]
    expected = [
        (token["id"], piece.encode() if isinstance(piece := token["piece"], str) else bytes(piece))
        for token in theirs
    ]
    lines = ggufs("tokenize", "--pieces", model, input=text).stdout.splitlines()
    rows = [line.split(b"\t") for line in lines]
    assert [(int(id), unescaped(piece)) for id, piece in rows] == expected
    ids = str([id for id, _ in expected])
    assert ggufs("tokenize", "--decode", "--pieces", model, input=ids).stdout.splitlines() == lines


@pytest.mark.parametrize(("kind", "pre"), [("llama", None), ("gpt2", "llama-bpe")])
def test_decoding_gives_the_text_back(ggufs, tmp_path, kind, pre):
    text = random_text(1, 3000).replace("▁", " ")
    model = vocabulary_for(tmp_path / "v.gguf", text, kind, pre)
    ids = ggufs("tokenize", model, input=text).stdout
    assert ggufs("tokenize", "--decode", model, input=ids).stdout.decode() == text


def test_decoding_takes_any_list_and_names_a_bad_id(ggufs, model):
    for ids in "84 80", "[84, 80]\n", "\ufeff84\r\n80\r\n":
        assert ggufs("tokenize", "--decode", model, input=ids).stdout == b"OK"
    for bad in "-1", "1.5", "x", "100000", "9" * 30:
        done = ggufs("tokenize", "--decode", model, input=f"84 {bad}", check=False)
        assert (done.returncode, done.stdout) == (1, b"")
        assert f"word 2, '{bad}', is no token id" in done.stderr.decode()
