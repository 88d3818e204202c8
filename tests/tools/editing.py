"""Small models to edit, and short ways to edit and inspect them."""

import errno
import re

import pytest

from tools.craft import Tensor, craft
from tools.running import ggufs
from tools.specimens import ARCHITECTURE

NAME, TEMPLATE = "metadata/general.name", "metadata/tokenizer.chat_template"
LONG = "x" * 20_000


def model_bytes(seed=0, n_floats=50_000, keys=(), **options):
    """Models of different seeds have the same header."""
    keys = [ARCHITECTURE, ("general.name", "string", "first"), *keys]
    tensors = [Tensor("a", range(seed, seed + n_floats)), Tensor("b", range(5))]
    return craft(keys, tensors, **options)


def write_model(path, *arguments, **options):
    path.write_bytes(model_bytes(*arguments, **options))
    return path


def flags(options):
    return ["-o", ",".join(options)] if options else []


def put(model, path, text, *options):
    ggufs("put", *flags(options), model, path, input=text)


def cat(model, path, *options):
    return ggufs("cat", *flags(options), model, path).stdout


def ctl(model, command, *options):
    ggufs("ctl", *flags(options), model, command)


def complaint(*arguments, **options):
    """The one sentence with which a command fails."""
    done = ggufs(*arguments, check=False, **options)
    assert done.returncode == 1 and done.stderr.count(b"\n") == 1, done
    return done.stderr.decode()


def last_edit(mounted):
    """The way, with the reason for a rewrite."""
    return re.search("^last edit: (.*)", (mounted / "info/summary").read_text(), re.M)[1]


def refused_save(mounted, code=errno.EROFS):
    """Why the mount does not take an edit."""
    with pytest.raises(OSError) as failure:
        (mounted / NAME).write_text(LONG)
    assert failure.value.errno == code
    return mounted.errors().splitlines()[-1]
