"""Published models, mounted and asked through the FIFO, give llama.cpp's very words.

At every token of these answers the best leads the next by a logit or more, which is well beyond
what rounding moves, so they are the same on any CPU.
"""

import shutil

from tools.talking import Talk

GREEDY = ("threads=1", "temperature=0", "max_tokens=12")
QUESTION = "Count from 1 to 10."


def llamas_reply(llama, model):
    """llama-server renders the chat template with an engine of its own."""
    request = {"messages": [{"role": "user", "content": QUESTION}], "max_tokens": 12}
    reply = llama.ask_server(model, "/v1/chat/completions", temperature=0, **request)
    return reply["choices"][0]["message"]["content"], reply["usage"]["prompt_tokens"]


def test_gemma_continues_a_text_that_is_longer_than_its_window(mount, llama, real_gemma):
    text = ", ".join(map(str, range(1, 131))) + ","
    talk = Talk(mount(real_gemma, "ro", *GREEDY))
    assert talk.ask(text, max_tokens=5) == llama.complete(real_gemma, text, 5).decode() == " 131,"
    assert talk.stats()["prompt_tokens"] > 512


def test_smollm2_chats_and_an_edit_shows_in_its_next_answer(mount, llama, real_model, tmp_path):
    mounted = mount(shutil.copy(real_model, tmp_path / "m.gguf"), *GREEDY)
    talk = Talk(mounted)
    whole = talk.ask(QUESTION)
    assert (whole, talk.stats()["prompt_tokens"]) == llamas_reply(llama, real_model)

    [three] = llama.tokenize(real_model, "3")
    (mounted / "metadata/tokenizer.ggml.eos_token_id").write_text(f"{three}\n")
    assert talk.ask(QUESTION) == whole[: whole.index("3")] == "1. 1\n2. 2\n"
    assert talk.stats()["stop_reason"] == "eos"
    # llama-server spells an end token that is ordinary text.
    assert llamas_reply(llama, tmp_path / "m.gguf")[0] == "1. 1\n2. 2\n3"

    (mounted / "ctl").write_text("undo\n")
    assert talk.ask(QUESTION) == whole
    (mounted / "metadata/llama.rope.freq_base").write_text("2\n")
    assert talk.ask(QUESTION) != whole
