"""Runs programs on this machine against the stand-in libraries."""

import contextlib
import itertools
import subprocess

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
        # No floor of free space, so that results do not depend on how full this machine's disk is.
        env = {"LD_LIBRARY_PATH": built(STANDIN), "RDMATRACE_HOME": self._home, "RDMATRACE_MIN_FREE": 0}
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

    def trace_unchanged(self, program, *args, stdout, status=0, most_warnings=0, env=None, **options):
        """Checks that a program prints `stdout` and ends with `status`, untraced and traced. Returns the traced run."""
        untraced = self.run(program, *args, env=env)
        assert untraced.behaviour == (status, stdout, []), "the program misbehaves even untraced"
        traced = self.trace(program, *args, env=env, **options)
        assert traced.behaviour == (status, stdout, [])
        assert len(traced.warnings) <= most_warnings, traced.stderr
        return traced

    @contextlib.contextmanager
    def tracing(self, program, *args, traces, env=None):
        """Starts a program under the preload, and gives its Popen once it has printed a line."""
        argv = [built(PROGRAMS / program), *args]
        env = self.env(traces, **(env or {}))
        with process.started(argv, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
            assert running.stdout.readline(), f"{program} ended early"
            yield running
