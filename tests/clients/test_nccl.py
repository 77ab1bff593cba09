"""NCCL's InfiniBand transport: run under `./dev clients`, and otherwise read from the traces that are kept of it."""

import lzma

import pytest

from harness import nccl
from harness.mlx5 import ROCE
from harness.viewer import pick

STEPS = 12  # As in the kept traces.
CHUNKS_PER_STEP = 6


def by_rank(summary):
    return sorted(summary["processes"], key=lambda process: process["rank"])


def check_whole_ring(summary):
    chunks = STEPS * CHUNKS_PER_STEP
    rows = [pick(process, "rank", "receives", "receives_completed") for process in by_rank(summary)]
    assert rows == [(rank, chunks, chunks) for rank in range(4)]
    assert all(process["sends"] >= 2 * chunks for process in summary["processes"])  # A clear-to-send and the data.
    assert summary["failed_completions"] == {}


def check_rank_2_stopped_after_a_third(summary):
    assert by_rank(summary)[2]["receives_completed"] == STEPS // 3 * CHUNKS_PER_STEP


def test_the_kept_healthy_ring_has_every_chunk(tmp_path, check_readable):
    summary = check_readable(nccl.kept_traces("ok", tmp_path), processes=4)
    check_whole_ring(summary)
    assert [process["libraries"]["libnccl"][:4] for process in summary["processes"]] == ["2.32"] * 4


def test_the_kept_ring_with_a_killed_rank_has_its_neighbours_failure(tmp_path, check_readable):
    summary = check_readable(nccl.kept_traces("kill", tmp_path), processes=4)
    check_rank_2_stopped_after_a_third(summary)
    assert "IBV_WC_RETRY_EXC_ERR" in summary["failed_completions"]


def test_the_kept_stalled_ring_has_the_watchdogs_aborts(tmp_path, check_readable):
    summary = check_readable(nccl.kept_traces("stall", tmp_path), processes=4)
    check_rank_2_stopped_after_a_third(summary)
    assert [process["ending"]["signal"] for process in by_rank(summary)] == ["SIGABRT", "SIGABRT", "SIGTERM", "SIGABRT"]


def test_the_kept_ring_with_a_wrong_gid_index_has_the_refused_transition(tmp_path, check_readable):
    summary = check_readable(nccl.kept_traces("gid", tmp_path), processes=4)
    assert summary["calls"]["ibv_modify_qp"]["failed"] >= 1


def test_the_kept_traces_hold_no_path_of_the_machine_that_recorded_them():
    packed = list(nccl.KEPT.glob("*/*.xz"))
    assert len(packed) == 16
    for path in packed:
        trace = lzma.decompress(path.read_bytes())
        assert [folder for folder in (b"/home/", b"/root/", b"/build") if folder in trace] == [], path


@pytest.mark.conda
@pytest.mark.parametrize("link", [{}, ROCE], ids=["infiniband", "roce"])
@pytest.mark.parametrize("version", nccl.DRIVERS)
def test_a_healthy_ring_runs_as_untraced(mlx5, check_readable, version, link):
    for traced in (False, True):
        result = nccl.ring(mlx5, steps=STEPS, version=version, traced=traced, env=link)
        assert (result.status, nccl.endings(result), result.stderr) == (0, ["0"] * 4, ""), result.stdout
    check_whole_ring(check_readable(result.traces, processes=4))


@pytest.mark.conda
def test_a_healthy_ring_runs_as_untraced_on_soft_roce(lab, check_readable):
    for traced in (False, True):
        result = nccl.ring(lab, steps=STEPS, traced=traced, env={"NCCL_IB_GID_INDEX": 1, "NCCL_IB_TIMEOUT": 20})
        assert (result.status, nccl.endings(result), result.stderr) == (0, ["0"] * 4, ""), result.stdout
    check_whole_ring(check_readable(result.traces, processes=4))


# Which of the other ranks fails by itself before the launcher stops it is a race, so only the odd rank's end is given.
@pytest.mark.conda
@pytest.mark.parametrize(
    "scenario, env, odd_ranks_end",
    [
        ("slow", {}, "0"),
        ("queued", {}, "0"),
        ("pause", {}, "TERM"),
        ("resume", {"RING_STEPS": 300}, "TERM"),
        ("kill", {}, "KILL"),
        ("quit", {}, "1"),
        ("stall", {"RING_WATCHDOG": 2}, "TERM"),
        ("hang", {"RING_LIMIT": 3}, "TERM"),
        ("dereg", {}, "1"),
        ("gid", ROCE, "1"),
    ],
)
def test_a_ring_in_trouble_ends_as_untraced(mlx5, check_readable, scenario, env, odd_ranks_end):
    for traced in (False, True):
        result = nccl.ring(mlx5, scenario, steps=STEPS, traced=traced, env={"RING_GRACE": 1000} | env)
        assert (result.status, nccl.endings(result)[2]) == (int(odd_ranks_end != "0"), odd_ranks_end), result.output
        assert result.warnings == []
    check_readable(result.traces, processes=4)
