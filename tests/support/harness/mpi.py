"""Launches tests/support/clients/allreduce.c under Open MPI."""

from . import job
from .build import PROGRAMS, built
from .lab import Lab

# Short queues, because the emulated machine is slow to fill UCX's default ones.
UCX_ON_SOFT_ROCE = {
    "UCX_NET_DEVICES": "rxe0:1",
    "UCX_IB_GID_INDEX": 1,
    "UCX_UD_VERBS_ETH_DGID_CHECK": "n",
    "UCX_RC_VERBS_RX_QUEUE_LEN": 256,
    "UCX_UD_VERBS_RX_QUEUE_LEN": 256,
    "UCX_IB_RX_BUFS_GROW": 256,
    "UCX_IB_TX_BUFS_GROW": 128,
}

OVER_UCX = {"pml": "ucx", "osc": "ucx", "pml_ucx_tls": "any", "pml_ucx_devices": "any"}
OVER_LIBFABRIC = {"pml": "cm", "osc": "pt2pt", "mtl": "ofi", "mtl_ofi_provider_include": "verbs;ofi_rxm"}


def launcher(machine, transport, ranks=4, limit_s=240):
    """Returns the words of mpirun and its options, and the variables that the transport needs.

    `machine` is the `mlx5` fixture or the `lab`. `transport` is UCX's "rc_v" or "rc_x" (on `mlx5` only), or "libfabric"
    (in the `lab` only). mpirun ends the job after `limit_s`, which is how the scenario "skip" ends.
    """
    if transport == "libfabric":
        components, settings = OVER_LIBFABRIC, {"FI_UNIVERSE_SIZE": 2 * ranks}
    else:
        device = UCX_ON_SOFT_ROCE if isinstance(machine, Lab) else {"UCX_NET_DEVICES": "mlx5_0:1"}
        components, settings = OVER_UCX, {"UCX_TLS": f"{transport},self"} | device
    components = components | {"btl": "self", "mpi_yield_when_idle": 1, "oob_tcp_if_include": "lo"}

    mpirun = ["/usr/bin/mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    mpirun += ["-n", ranks, "--timeout", limit_s]
    mpirun += [word for name, value in components.items() for word in ("--mca", name, value)]
    return mpirun, settings


def allreduce(machine, transport, scenario="ok", *, ranks=4, steps=30, doubles=256, limit_s=240, traced=True, env=None):
    """Returns mpirun's Result. Each rank is under its own `rdmatrace run`, as the manual advises."""
    mpirun, settings = launcher(machine, transport, ranks, limit_s)
    program = [built(PROGRAMS / "allreduce"), scenario, steps, doubles]
    return job.run(machine, mpirun, program, settings | (env or {}), traced)
