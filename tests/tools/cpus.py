"""Building for other CPUs, and running there under qemu-user."""

import shutil
from dataclasses import dataclass

from tools.paths import CACHE
from tools.running import program, run


@dataclass(frozen=True)
class Cpu:
    name: str
    debian_name: str

    @property
    def sysroot(self):
        return CACHE / f"sysroot-{self.debian_name}"

    def is_installed(self):
        programs = f"qemu-{self.name}", f"{self.name}-linux-gnu-gcc"
        return self.sysroot.is_dir() and all(map(shutil.which, programs))

    def run(self, target, *arguments, **options):
        """`target` is a program's path within the build: "ggufs", "tests/unit/test_header"."""
        blas = self.sysroot / f"usr/lib/{self.name}-linux-gnu/openblas-pthread"
        emulator = f"qemu-{self.name}", "-L", self.sysroot, "-E", f"LD_LIBRARY_PATH={blas}"
        return run(*emulator, program(f"build/{self.name}/{target}"), *arguments, **options)


S390X = Cpu("s390x", "s390x")
AARCH64 = Cpu("aarch64", "arm64")
