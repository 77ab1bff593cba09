"""Open MPI, with each rank under `rdmatrace run`."""

import pytest

from harness import mpi

STEPS = 30
HEALTHY = (0, f"{STEPS} steps right\n", "")


def run_healthy_job(machine, check_readable, transport, ranks, env=None):
    """Runs it traced, and returns the summary of its traces."""
    result = mpi.allreduce(machine, transport, ranks=ranks, steps=STEPS, env=env)
    assert (result.status, result.stdout, result.stderr) == HEALTHY
    summary = check_readable(result.traces, processes=ranks)
    endings = {process["rank"]: process["ending"]["status"] for process in summary["processes"]}
    assert endings == dict.fromkeys(range(ranks), 0)
    return summary


def check_every_step_is_seen(summary):
    for process in summary["processes"]:
        assert min(process["sends"], process["receives_completed"]) >= STEPS, process


@pytest.mark.parametrize("transport", ["rc_v", "rc_x"])
def test_untraced_on_mlx5(mlx5, ucx, transport):
    result = mpi.allreduce(mlx5, transport, steps=STEPS, traced=False, env=ucx)
    assert (result.status, result.stdout, result.stderr) == HEALTHY


@pytest.mark.full  # Each start of a job takes the emulated machine about 15 s.
@pytest.mark.parametrize("transport", ["rc_v", "libfabric"])
def test_untraced_on_soft_roce(lab, transport):
    result = mpi.allreduce(lab, transport, ranks=2, steps=STEPS, traced=False)
    assert (result.status, result.stdout, result.stderr) == HEALTHY


def test_over_ucx_on_mlx5_through_verbs(mlx5, check_readable, ucx):
    check_every_step_is_seen(run_healthy_job(mlx5, check_readable, "rc_v", ranks=4, env=ucx))


def test_over_ucx_on_mlx5_through_devx(mlx5, check_readable, ucx):
    calls = run_healthy_job(mlx5, check_readable, "rc_x", ranks=4, env=ucx)["calls"]
    assert calls["mlx5dv_devx_obj_create"]["count"] >= 8  # In an allreduce of four, each rank talks to two others.
    assert "ibv_post_send" not in calls


@pytest.mark.parametrize("transport", ["rc_v", "libfabric"])
def test_on_soft_roce(lab, check_readable, transport):
    check_every_step_is_seen(run_healthy_job(lab, check_readable, transport, ranks=2))


@pytest.mark.parametrize("transport", ["rc_v", "rc_x"])
def test_a_killed_rank_ends_the_job_as_untraced(mlx5, check_readable, ucx, transport):
    for traced in (False, True):
        result = mpi.allreduce(mlx5, transport, "kill", steps=STEPS, traced=traced, env=ucx)
        assert result.status == 128 + 9, result.output
        assert "process rank 2 " in result.stderr and "exited on signal 9" in result.stderr
    (killed,) = [process for process in check_readable(result.traces, processes=4)["processes"] if process["rank"] == 2]
    assert (killed["ending"]["how"], killed["ending"]["signal"]) == ("signal", "SIGKILL")
