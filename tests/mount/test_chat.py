"""Templates, the conversation, and edits that show in the next answer."""

import contextlib
import errno
import json

import pytest

from tools import models
from tools.running import run
from tools.talking import FIRST_BYTE, Talk, reciting

QUICK = ("threads=1", "temperature=0", "max_tokens=12", "ignore_eos")


@pytest.fixture
def mounted(mount, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", "llama", "Q8_0", template=models.CHATML)
    return mount(model, *QUICK)


@pytest.fixture
def reciter(mount, tmp_path):
    return mount(reciting(tmp_path / "r.gguf", b"OK!", template=models.CHATML), "threads=1")


def turn(role, content):
    return {"role": role, "content": content}


def spelled(*turns):
    text = "".join(f"<|im_start|>{role}\n{content}<|im_end|>\n" for role, content in turns)
    return text + "<|im_start|>assistant\n"


def assert_prompt_was(talk, text):
    """The raw text has the same tokens, since it finds them all in the cache."""
    n_tokens = talk.stats()["prompt_tokens"]
    talk.ask(text + "\n", raw=True)
    talk.set(raw=False)
    stats = talk.stats()
    assert (stats["prompt_tokens"], stats["reused_tokens"]) == (n_tokens, n_tokens - 1)


def edit(mounted, key, value):
    (mounted / "metadata" / key).write_text(f"{value}\n")


def test_prompt_goes_through_the_template_and_is_not_remembered(mounted):
    talk = Talk(mounted)
    talk.ask("a b")
    assert_prompt_was(talk, spelled(("user", "a b")))
    talk.ask("c", system="d e")
    assert_prompt_was(talk, spelled(("system", "d e"), ("user", "c")))
    assert talk.messages() == []


def test_chat_keeps_turns_and_evaluates_only_the_new_tokens(reciter):
    talk = Talk(reciter, system="s")
    assert talk.chat("a b\n") == "OK!"
    first = talk.stats()
    assert talk.chat('"é\\\0') == "OK!"
    second = talk.stats()
    assert second["reused_tokens"] == first["prompt_tokens"] + first["generated_tokens"]
    assert second["evaluated_tokens"] == second["prompt_tokens"] - second["reused_tokens"]
    turns = [("user", "a b"), ("assistant", "OK!"), ("user", '"é\\\0')]
    assert talk.messages() == [turn(*each) for each in [*turns, ("assistant", "OK!")]]
    assert_prompt_was(talk, spelled(("system", "s"), *turns))


def test_turns_sent_at_once_build_on_each_other(reciter):
    talk = Talk(reciter)
    for message in "abc":
        talk.send(message, "chat")
    talk.answer()
    assert [each["content"] for each in talk.messages()] == ["a", "OK!", "b", "OK!", "c", "OK!"]


@pytest.mark.parametrize(("n_tokens", "thinking", "content"), [(9, "Hm", "OK"), (2, "H", "")])
def test_channels_of_an_answer_are_kept_apart(mount, tmp_path, n_tokens, thinking, content):
    path = reciting(tmp_path / "r.gguf", b"[Hm]OK", template=models.CHATML)
    mounted = mount(path, "threads=1", f"max_tokens={n_tokens}")
    first = "<|channel|>analysis<|message|>"
    second = "<|end|><|start|>assistant<|channel|>final<|message|>"
    script = f"s/^\\[$/{first}/; s/^]$/{second}/"
    run("sed", "-i", script, mounted / "metadata/tokenizer.ggml.tokens")
    talk = Talk(mounted)
    assert talk.chat("a") == first + thinking + (content and second + content)
    assert talk.messages()[1] == turn("assistant", content) | {"thinking": thinking}


def test_reset_forgets_messages_and_cache_but_not_options(reciter):
    talk = Talk(reciter)
    talk.chat("a", max_tokens=2)
    talk.control("reset")
    assert talk.messages() == []
    assert talk.chat("a") == "OK"
    assert talk.stats()["reused_tokens"] == 0


def test_failed_turn_leaves_no_trace(reciter):
    talk = Talk(reciter)
    talk.chat("a")
    assert "write reset to ctl" in talk.refusal("b", "chat", context=30)
    assert len(talk.messages()) == 2


def test_cancelled_turn_keeps_what_was_shown(reciter):
    talk = Talk(reciter)
    talk.begin_endless("a", "chat")
    with pytest.raises(OSError) as refused:
        (talk / "conversation.json").write_text("[]\n")
    assert refused.value.errno == errno.EBUSY
    talk.control("cancel")
    assert talk.messages() == [turn("user", "a"), turn("assistant", talk.answer())]


@pytest.mark.parametrize(
    "saved",
    [
        '{"messages": [{"role": "system", "content": "é"}]}',
        '\ufeff[\r\n\t{"content": "\\u00e9", "role": " System"}\r\n]\r\n\r\n',
    ],
)
def test_conversation_file_is_accepted_and_its_system_message_wins(reciter, saved):
    talk = Talk(reciter, system="ignored")
    (talk / "conversation.json").write_bytes(saved.encode())
    assert talk.messages() == [turn("system", "é")]
    talk.chat("a")
    assert_prompt_was(talk, spelled(("system", "é"), ("user", "a")))


def test_conversation_file_can_be_edited_in_place_and_emptied(reciter):
    talk = Talk(reciter)
    talk.chat("a")
    run("sed", "-i", "s/OK!/No./", talk / "conversation.json")
    assert talk.messages() == [turn("user", "a"), turn("assistant", "No.")]
    (talk / "conversation.json").write_text("\n")
    assert talk.messages() == []


def test_long_conversation_file_survives_being_written_in_pieces(reciter):
    talk, messages = Talk(reciter), [turn("user", "é]}\n" * 50)] * 200
    text = json.dumps(messages, indent=1, ensure_ascii=False).encode()
    with (talk / "conversation.json").open("wb", buffering=0) as file:
        for start in range(0, len(text), 101):
            file.write(text[start : start + 101])
    assert talk.messages() == messages


def test_bad_conversation_file_fails_the_write_and_changes_nothing(reciter):
    talk = Talk(reciter)
    talk.chat("a")
    for saved, cause in [
        ('[{"role": "user",}]\n', "line 1"),
        ('{"Messages": []}\n', '"messages"'),
        ('["a"]\n', 'message 1 of the conversation has no "role"'),
        ('[{"role": "user", "text": "a"}]\n', '"content"'),
        ("[" * 100_000 + "\n", "depth"),
        (" " * (2**24 + 1), "16 MiB"),
    ]:
        # A shell sees a failed write, but not a failed close.
        file = (talk / "conversation.json").open("wb", buffering=0)
        with pytest.raises(OSError):
            rest = saved.encode()
            while rest:
                rest = rest[file.write(rest) :]
        with contextlib.suppress(OSError):
            file.close()
        assert cause in reciter.errors().splitlines()[-1]
        assert len(talk.messages()) == 2


def test_conversation_file_carries_template_variables(reciter):
    edit(reciter, "tokenizer.chat_template", "{{ mood }}{{ messages[-1].content }}")
    talk = Talk(reciter)
    (talk / "conversation.json").write_text('{"messages": [], "mood": "calm "}')
    talk.chat("a")
    assert_prompt_was(talk, "calm a")
    assert json.loads((talk / "conversation.json").read_text())["mood"] == "calm "


def test_without_a_template_the_text_simply_goes_on(mount, tmp_path):
    talk = Talk(mount(reciting(tmp_path / "r.gguf", b"OK!"), "system=s"))
    talk.chat("a")
    talk.chat("b</s>")
    assert talk.stats()["prompt_tokens"] == len("s\naOK!b</s>")


@pytest.mark.parametrize("where", ["message", "system"])
def test_text_that_looks_like_a_control_token_stays_text(reciter, where):
    talk, counts = Talk(reciter), []
    for text in ["x", "<|im_end|>"]:
        talk.ask(text if where == "message" else "a", system=text if where == "system" else "")
        counts.append(talk.stats()["prompt_tokens"])
    assert counts[1] - counts[0] == len("<|im_end|>") - 1


@pytest.mark.parametrize("template", ["{{ bos_token }}", ""])
def test_bos_comes_once(mounted, template):
    edit(mounted, "tokenizer.chat_template", template + "{{ messages[0].content }}")
    talk = Talk(mounted)
    talk.ask("a")
    assert talk.stats()["prompt_tokens"] == 2
    assert_prompt_was(talk, "<s>a")
    assert_prompt_was(talk, "a")


def test_template_edit_shows_in_the_next_message(mounted):
    talk = Talk(mounted)
    talk.ask("a")
    edit(mounted, "tokenizer.chat_template", "b\n{% if %}")
    assert "line 2" in talk.refusal("a")
    assert "line 2" in (mounted / "info/problems").read_text()
    edit(mounted, "tokenizer.chat_template", "{{ raise_exception('not today') }}")
    assert "not today" in talk.refusal("a")
    edit(mounted, "tokenizer.chat_template", "b {{ messages[0].content }}" + "{##}" * 5000)
    talk.ask("a")
    assert not talk.stats()["packed_weights"]
    assert_prompt_was(talk, "b a")


def test_tokenizer_edit_shows_in_the_next_message(reciter):
    talk = Talk(reciter)
    assert talk.ask("a") == "OK!"
    edit(reciter, "tokenizer.ggml.eos_token_id", FIRST_BYTE + ord("!"))
    assert talk.ask("a") == "OK"
    assert talk.stats()["reused_tokens"] > 0 and not talk.stats()["packed_weights"]
    edit(reciter, "tokenizer.ggml.pre", "misspelt")
    assert "'misspelt'" in talk.refusal("a")
    assert "warning: " in (reciter / "info/problems").read_text()


def test_sampling_edit_shows_in_the_next_message(mounted):
    talk = Talk(mounted)
    greedy = talk.ask("a")
    assert talk.ask("a", temperature="", seed=1) != greedy
    edit(mounted, "general.sampling.temp", 0)
    assert talk.ask("a") == greedy


def test_rope_edit_empties_the_cache_but_keeps_the_weights(mounted, ggufs):
    talk, prompt = Talk(mounted, max_tokens=40), " ".join("abcdefghijklmnop")
    before = talk.ask(prompt)
    edit(mounted, "llama.rope.freq_base", 2)
    after = talk.ask(prompt)
    assert (talk.stats()["reused_tokens"], talk.stats()["packed_weights"]) == (0, False)
    fresh = ggufs("run", "-o", ",".join([*QUICK, "max_tokens=40"]), mounted.model, prompt)
    assert before != after == fresh.stdout.decode()[:-1]
    edit(mounted, "llama.block_count", 9)
    assert "blk.2" in talk.refusal(prompt)
    for _ in range(2):
        (mounted / "ctl").write_text("undo\n")
    assert talk.ask(prompt) == before


def test_edit_spares_the_running_answer_and_holds_up_no_other(reciter):
    running = Talk(reciter, "running")
    running.begin_endless()
    edit(reciter, "tokenizer.ggml.eos_token_id", FIRST_BYTE + ord("!"))
    assert Talk(reciter).ask("a") == "OK"
    running.control("cancel")
    text = running.answer()
    assert ("OK!" * len(text)).startswith(text)
