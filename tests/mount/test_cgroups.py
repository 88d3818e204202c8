"""Limits of control groups, imitated: plain files, and a made-up /proc in a mount namespace."""

import os

import pytest

from tools import models
from tools.paths import GGUFS
from tools.running import run

MIB = 1 << 20
NONE = 2**64 - 1
V1_NONE = 2**63 - 4096
V2 = ("/", "cgroup2", "rw,nsdelegate")

# The content of /proc/self/cgroup, the mounts as {folder: (root, type, options)}, the files in
# them, and the memory and CPUs that all this allows.
CASES = {
    "v2, tightest at different heights": (
        "0::/a/b/c\n",
        {"g": V2},
        {
            "g/a/memory.max": 600 * MIB,
            "g/a/cpu.max": "800000 100000",
            "g/a/b/memory.max": 900 * MIB,
            "g/a/b/cpu.max": "125000 50000",
            "g/a/b/c/memory.max": "max",
            "g/a/b/c/cpu.max": "max 100000",
            "g/a/sibling/memory.max": MIB,
            "g/a/b/c/child/memory.max": MIB,
            "memory.max": MIB,
        },
        (600 * MIB, 3),
    ),
    "v2, the root of a container's namespace": (
        "0::/\n",
        {"g": V2},
        {"g/memory.max": 700 * MIB, "g/cpu.max": "1000 100000"},
        (700 * MIB, 1),
    ),
    "v2, throttled below its maximum": (
        "0::/a\n",
        {"g": V2},
        {"g/a/memory.max": 900 * MIB, "g/a/memory.high": 500 * MIB},
        (500 * MIB, NONE),
    ),
    "v2, a part mounted, with odd names": (
        "0::/m\\x2d1.scope/a:b\n",
        {"my groups": ("/m\\134x2d1.scope", *V2[1:]), "other": ("/m", *V2[1:])},
        {"my groups/a:b/memory.max": 800 * MIB, "other/memory.max": MIB},
        (800 * MIB, NONE),
    ),
    "v1 beside v2": (
        "5:cpuset:/x\n4:memory:/a/b\n3:cpu,cpuacct:/c/d\n0::/\n",
        {
            "cpuset": ("/", "cgroup", "rw,cpuset"),
            "memory": ("/", "cgroup", "rw,memory"),
            "cpu,cpuacct": ("/", "cgroup", "rw,cpu,cpuacct"),
            "unified": V2,
        },
        {
            "memory/a/memory.limit_in_bytes": 600 * MIB,
            "memory/a/b/memory.limit_in_bytes": V1_NONE,
            "cpu,cpuacct/c/cpu.cfs_quota_us": 400000,
            "cpu,cpuacct/c/cpu.cfs_period_us": 100000,
            "cpu,cpuacct/c/d/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/c/d/cpu.cfs_period_us": 100000,
        },
        (600 * MIB, 4),
    ),
    "v1, a container under an ancestor that it cannot see": (
        "4:memory:/pod/one\n",
        {"memory": ("/pod/one", "cgroup", "rw,memory")},
        {
            "memory/memory.limit_in_bytes": V1_NONE,
            "memory/memory.stat": f"cache 0\nhierarchical_memory_limit {512 * MIB}\nrss 1",
        },
        (512 * MIB, NONE),
    ),
    "none": ("0::/a\n", {}, {}, (NONE, NONE)),
}


def run_within(folder, case, *command):
    if run("unshare", "-Urm", "true", check=False).returncode != 0:
        pytest.skip("this user may not make namespaces")
    groups, mounts, files, _ = CASES[case]
    table = "1 0 8:1 / / rw - ext4 /dev/root rw\n"
    for name, (root, kind, options) in mounts.items():
        place = str(folder / name).replace(" ", "\\040")
        table += f"2 1 0:9 {root} {place} rw,nosuid shared:4 - {kind} {kind} {options}\n"
    files = files | {"proc/self/cgroup": groups.strip(), "proc/self/mountinfo": table.strip()}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")
    script = 'mount --bind "$0" /proc && exec "$@"'
    return run("unshare", "-Urm", "sh", "-c", script, folder / "proc", *command).stdout


@pytest.mark.parametrize("case", CASES)
def test_the_tightest_limit_counts(program, tmp_path, case):
    printed = run_within(tmp_path, case, program("build/tests/tools/cgroup_limits"))
    memory, n_cpus, room = map(int, printed.split())
    assert (memory, n_cpus) == CASES[case][-1]
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    assert room == (min(memory, machine) - 384 * MIB) * 3 // 4


def test_a_quota_lowers_the_default_of_threads(tmp_path):
    command = GGUFS, "cat", models.tiny(tmp_path / "m.gguf"), "infer/options/threads"
    assert run_within(tmp_path, "v2, the root of a container's namespace", *command) == b"1\n"
    assert int(run_within(tmp_path, "none", *command)) == min(len(os.sched_getaffinity(0)), 256)
