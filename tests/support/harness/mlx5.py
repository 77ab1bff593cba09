"""Runs programs on this machine, with the real libibverbs and libmlx5, on the simulated card of tests/support/mlx5."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from . import process
from .build import PLUGINS, PROGRAMS, built
from .runner import Runner

ROCE = {"FAKE_MLX5_ROCE": 1}
CARD = PLUGINS / "libfake_mlx5.so"


class Mlx5(Runner):
    """All programs of one test share a card. Those with the variables of `ROCE` share a second one."""

    def _with_device(self, env):
        # The variables are set here, not by running under with-mlx5, so that a test has the program's own pid and
        # wait status, and no shell's messages.
        link_layer = "ethernet" if str(env.get("FAKE_MLX5_ROCE")) == "1" else "infiniband"
        folder = self._folder / f"card-{link_layer}"
        if not folder.exists():
            settings = {"FAKE_MLX5_DIR": folder, "FAKE_MLX5_ROCE": env.get("FAKE_MLX5_ROCE")}
            setup = process.run([built(PROGRAMS / "with-mlx5"), "true"], settings)
            assert setup.status == 0, setup.stderr
        preloads = [path for path in str(env.get("LD_PRELOAD") or "").split(":") if path not in ("", str(CARD))]
        preloads.append(str(built(CARD)))
        return env | {"FAKE_MLX5_DIR": folder, "SYSFS_PATH": folder / "sys", "LD_PRELOAD": ":".join(preloads)}

    def pair(self, program, *args, env=None):
        """Runs a server and its client in the manner of perftest and the pingpongs. Returns both results.

        Both get `-p PORT` after `args`, and the client also the server's address.
        """
        port = _free_port()
        env = self.env(**(env or {}))
        with ThreadPoolExecutor() as pool:
            server = pool.submit(self.run, program, *args, "-p", port, env=env)
            while not server.done() and not _is_listening(port):
                time.sleep(0.01)
            assert not server.done(), server.result()
            client = self.run(program, *args, "-p", port, "127.0.0.1", env=env)
            return server.result(), client


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _is_listening(port):
    """Reads the kernel's tables, since these servers would take a probing connection for their client."""
    listen_state = "0A"
    rows = [line.split() for table in Path("/proc/net").glob("tcp*") for line in table.read_text().splitlines()]
    return any(row[1].endswith(f":{port:04X}") and row[3] == listen_state for row in rows)
