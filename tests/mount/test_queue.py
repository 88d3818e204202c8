"""What waiting jobs may hold in memory when edits come between them."""

from tools.talking import Talk, reciting

MIB = 1 << 20


def with_header(mount, tmp_path, n_bytes):
    keys = {"general.description": "x" * n_bytes}
    return mount(reciting(tmp_path / "m.gguf", b"0123456789", keys=keys), "threads=1,no_history")


def edit(mounted, number):
    (mounted / "metadata/general.name").write_text(f"{number:06}\n")


def test_old_headers_count_against_the_limit(mount, tmp_path):
    mounted = with_header(mount, tmp_path, 10 * MIB)
    talk = Talk(mounted)
    talk.begin_endless()
    states = []
    for number in range(9):
        edit(mounted, number)
        talk.send("6")
        states.append(talk.stats()["state"])
    # The seventh brings the newest header, and finds six older ones.
    assert states == ["queued"] * 7 + ["failed"] * 2
    assert "the queue is full (64 MiB), since messages sent before an edit" in mounted.errors()
    talk.control("cancel")
    assert talk.ask("6", ignore_eos=False) == "789"


def test_a_header_counts_once_however_many_jobs_hold_it(mount, tmp_path):
    mounted = with_header(mount, tmp_path, 20 * MIB)
    talks = [Talk(mounted, name) for name in "abc"]
    for talk in talks:
        talk.begin_endless()
    for number in range(3):
        for talk in talks * 5:
            talk.send("6")
        edit(mounted, number)
    assert (talks[0].stats()["pending_jobs"], mounted.errors()) == (3 + 45, "")


def test_a_header_larger_than_the_limit_still_takes_prompts(mount, tmp_path):
    mounted = with_header(mount, tmp_path, 65 * MIB)
    talk = Talk(mounted)
    talk.begin_endless()
    edit(mounted, 1)
    talk.send("6")
    talk.send("7")
    assert (talk.stats()["pending_jobs"], mounted.errors()) == (3, "")
