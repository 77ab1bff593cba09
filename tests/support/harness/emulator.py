"""Runs the programs of an aarch64 build under qemu-user, when TEST_SYSROOT names the folder of their libraries."""

import os
import re
from pathlib import Path

SYSROOT = os.environ.get("TEST_SYSROOT")
EM_AARCH64 = (183).to_bytes(2, "little")


def _is_emulated(program):
    if not SYSROOT or not Path(program).is_file():
        return False
    with open(program, "rb") as file:
        return file.read(20)[18:] == EM_AARCH64


def adapt(argv, env):
    """The command line and environment that start `argv` on this machine."""
    if not _is_emulated(argv[0]):
        return argv, env
    # These are for the program's loader, and would otherwise act on QEMU's too.
    for_loader = {name: value for name, value in env.items() if name.startswith("LD_")}
    options = [word for name, value in for_loader.items() for word in ("-E", f"{name}={value}")]
    rest = {name: value for name, value in env.items() if name not in for_loader}
    return ["qemu-aarch64", "-L", SYSROOT, *options, *argv], rest


def own_stderr(text):
    """What the program wrote, without QEMU's report of a fatal signal."""
    return re.sub(r"qemu: uncaught target signal .*\n", "", text)
