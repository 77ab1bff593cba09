"""Traces that several of the viewer's tests read."""

import pytest

from harness.build import PLUGINS, PRELOAD


@pytest.fixture
def ring(standin, tmp_path):
    """A folder with the traces of four ranks on two hosts. The third send of rank 2 fails."""
    folder = tmp_path / "ring"
    for rank in range(4):
        env = {"STANDIN_RANK": rank, "STANDIN_HOST": rank // 2, "SLURM_PROCID": rank, "SLURM_JOB_ID": "payroll"}
        env |= {"LD_PRELOAD": f"{PRELOAD}:{PLUGINS / 'libstandin_hostname.so'}"}
        env |= {"STANDIN_STATUS": "12:3"} if rank == 2 else {}
        standin.trace("host_ring", rank, 4, 2, 5, env=env, traces=folder)
    return folder


@pytest.fixture
def writes(standin):
    """The trace of a process that makes three RDMA writes."""
    (trace,) = standin.trace("host_traffic", "writes", 3).trace_files
    return trace
