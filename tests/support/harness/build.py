"""Where the build put things."""

import os
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("TEST_BUILD_DIR", SOURCE / "build")).resolve()

VIEWER = Path(os.environ.get("TEST_VIEWER", BUILD / "bin/rdmatrace"))
PRELOAD = BUILD / "lib/librdmatrace.so"
PROGRAMS = BUILD / "tests/bin"
PLUGINS = BUILD / "tests/lib"
STANDIN = BUILD / "tests/support/standin/lib"


def built(path):
    """Returns `path`. A missing preload only makes the loader complain, so without this a test could pass untraced."""
    assert path.exists(), f"{path} is not built; build the project, or set TEST_BUILD_DIR"
    return path


def from_conda_forge(name):
    """The folder in which `./dev clients` installed this package."""
    prefix = BUILD.with_name(f"{BUILD.name}-conda") / name
    assert prefix.exists(), f"{prefix} is missing; ./dev clients installs it"
    return prefix
