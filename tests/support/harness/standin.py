"""Runs programs on this machine against the stand-in libraries."""

from .build import STANDIN, built
from .runner import Runner


class Standin(Runner):
    def _with_device(self, env):
        return {"LD_LIBRARY_PATH": built(STANDIN)} | env
