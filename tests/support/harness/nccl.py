"""Launches tests/support/clients/nccl_ring.c, or unpacks the traces that are kept of it."""

import lzma

from . import job
from .build import PROGRAMS, SOURCE, built, from_conda_forge

DRIVERS = {"2.32": "nccl_ring", "2.22": "nccl_ring_v8"}
KEPT = SOURCE / "tests/clients/nccl_traces"


def ring(machine, scenario="ok", *, ranks=4, steps=30, version="2.32", traced=True, env=None):
    """Returns the launcher's Result. It needs the NCCL that `./dev clients` installs.

    `machine` is the `mlx5` fixture or the `lab`. One `rdmatrace run` is around the launcher, as it would be around
    torchrun. A scenario that hangs needs RING_LIMIT, RING_GRACE or RING_WATCHDOG in `env` to end soon.
    """
    settings = {
        "RING_NCCL": from_conda_forge(f"nccl-{version}") / "lib/libnccl.so.2",
        "RING_STEPS": steps,
        "RING_LIMIT": 120,
        "NCCL_IB_TIMEOUT": 14,  # Retries end after 0.5 s.
    }
    return job.run(machine, [], [built(PROGRAMS / DRIVERS[version]), ranks, scenario], settings | (env or {}), traced)


def endings(result):
    """How the launcher saw each rank end: an exit status such as "0", or a signal such as "KILL"."""
    return result.stdout.rpartition("endings:")[2].split()


def kept_traces(scenario, folder):
    """Unpacks into `folder` the four ranks' traces that tests/clients/nccl_traces/record made. Returns `folder`."""
    packed = list((KEPT / scenario).glob("*.xz"))
    assert packed, f"no traces of {scenario} are kept"
    folder.mkdir(exist_ok=True)
    for path in packed:
        (folder / path.stem).write_bytes(lzma.decompress(path.read_bytes()))
    return folder
