"""Running ggufs diff, and what numpy makes of the same tensors."""

import json

import numpy as np

from tools.running import ggufs
from tools.weights import decoded, tensors_of


def diff(*arguments, status=1):
    """The report's text."""
    done = ggufs("diff", *arguments, check=False)
    assert done.returncode == status, done
    return done.stdout.decode()


def diff_json(*arguments, status=1):
    def refuse(word):
        raise AssertionError(f"{word} is not JSON")

    return json.loads(diff("--json", *arguments, status=status), parse_constant=refuse)


def errors_in(report):
    return {entry["name"]: entry["error"] for entry in report["tensors"]}


def relative_error(a, b):
    a, b = (np.asarray(values, np.float64).ravel() for values in (a, b))
    return np.sqrt(np.square(b - a).sum() / np.square(a).sum())


def expected_errors(a, b):
    others = tensors_of(b)
    return {
        name: relative_error(decoded(tensor), decoded(others[name]))
        for name, tensor in tensors_of(a).items()
    }
