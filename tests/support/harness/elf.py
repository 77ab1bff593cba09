"""What binutils says of a binary."""

import re
from pathlib import Path

from . import emulator, process
from .build import PROGRAMS, built


def _output(*argv):
    result = process.run(argv)
    assert result.status == 0, result.stderr
    return result.stdout


def exports(library):
    """Each exported symbol as nm prints it: name, name@VERSION or name@@DEFAULT_VERSION."""
    rows = [line.split() for line in _output("nm", "--dynamic", "--defined-only", built(library)).splitlines()]
    return {symbol for _, kind, symbol in rows if kind != "A"}


def needed(binary):
    return set(re.findall(r"\(NEEDED\).*\[(.*)\]", _output("readelf", "--dynamic", built(binary))))


def installed(soname):
    """The path of one of rdma-core's own libraries."""
    if emulator.SYSROOT:
        return Path(emulator.SYSROOT, "usr/lib/aarch64-linux-gnu", soname)
    libraries = _output("ldd", built(PROGRAMS / "host_quirks"), built(PROGRAMS / "host_mlx5_quirks"))
    return Path(re.search(rf"{re.escape(soname)} => (\S+)", libraries).group(1))
