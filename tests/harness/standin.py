"""Runs programs on this machine against the stand-in libraries."""

import itertools

from . import process
from .build import PRELOAD, PROGRAMS, STANDIN, built


class Standin:
    """`program` is a name in <build>/tests/bin, or an absolute path. A variable whose value is None is left unset."""

    def __init__(self, folder, home):
        self._folder = folder
        self._home = home
        self._numbers = itertools.count(1)

    def env(self, traces=None, **extra):
        """The variables that select the stand-in and, given a folder for traces, the preload."""
        env = {"LD_LIBRARY_PATH": built(STANDIN), "RDMATRACE_HOME": self._home}
        if traces:
            env |= {"LD_PRELOAD": built(PRELOAD), "RDMATRACE_DIR": traces}
        return env | extra

    def run(self, program, *args, env=None, **options):
        """Runs a program untraced."""
        options.setdefault("cwd", self._folder)
        return process.run([built(PROGRAMS / program), *args], self.env(**(env or {})), **options)

    def trace(self, program, *args, env=None, traces=None, **options):
        """Runs a program under the preload, recording in `traces` or else in a new folder."""
        if not traces:
            traces = self._folder / f"traces{next(self._numbers)}"
            traces.mkdir()
        result = self.run(program, *args, env=self.env(traces, **(env or {})), **options)
        result.traces = traces
        return result
