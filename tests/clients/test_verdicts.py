"""The verdict on real jobs: the odd rank out is the only culprit, and a healthy job is quiet."""

import re

import pytest

from harness import mpi, nccl, process
from harness.build import SOURCE, VIEWER, built

SOON = ("--hang-after", "1s")
SLOW_STEPS = 500  # So that the sleeps outlast the set-up, which takes over a second where memory is slow to fault in.


def verdict(rdmatrace, traces, *options):
    """The ranks that each error and warning names as culprits."""
    findings = [finding for finding in rdmatrace.findings(*options, traces) if finding["severity"] != "note"]
    culprits = [[culprit["rank"] for culprit in finding["culprits"]] for finding in findings]
    assert all(
        finding["message"].startswith(f"rank {ranks[0]} ") for finding, ranks in zip(findings, culprits) if ranks
    )
    return culprits


@pytest.mark.parametrize("scenario, culprits", [("ok", []), ("kill", [[2]]), ("stall", [[2]]), ("gid", [[2]])])
def test_the_kept_traces_of_nccl(rdmatrace, tmp_path, scenario, culprits):
    traces = nccl.kept_traces(scenario, tmp_path / "traces")
    assert verdict(rdmatrace, traces) == culprits
    rdmatrace.text("pack", "-o", tmp_path / "job.pack", traces)
    assert verdict(rdmatrace, tmp_path / "job.pack") == culprits


def test_the_readme_quotes_a_real_diagnosis(rdmatrace, tmp_path):
    printed = rdmatrace("diagnose", nccl.kept_traces("gid", tmp_path / "traces")).stdout
    quoted = (SOURCE / "README.md").read_text().partition("$ rdmatrace diagnose traces\n")[2].partition("```")[0]
    assert "rank 2" in quoted
    for line in quoted.splitlines():
        words = line.removeprefix("  evidence").strip()
        assert re.search(".*".join(map(re.escape, words.split("..."))), printed), line


@pytest.mark.parametrize("transport", ["rc_v", "rc_x"])
@pytest.mark.parametrize("scenario, culprits", [("ok", []), ("kill", [[2]])])
def test_open_mpi(mlx5, rdmatrace, transport, scenario, culprits):
    assert verdict(rdmatrace, mpi.allreduce(mlx5, transport, scenario, steps=9).traces) == culprits


@pytest.mark.full
@pytest.mark.parametrize("ranks", [4, 16])
@pytest.mark.parametrize("transport, scenario", [("rc_v", "lost"), ("rc_x", "lost"), ("rc_v", "skip")])
def test_open_mpi_with_a_rank_that_is_lost_or_sleeps(mlx5, rdmatrace, transport, scenario, ranks):
    result = mpi.allreduce(mlx5, transport, scenario, ranks=ranks, steps=9, limit_s=15)
    assert verdict(rdmatrace, result.traces, *SOON) == [[ranks // 2]]


FAST_LAUNCHER = {"NCCL_IB_TIMEOUT": 20, "RING_GRACE": 100}
WATCHDOG = {"RING_WATCHDOG": 3, "RING_GRACE": 500}


@pytest.mark.conda
@pytest.mark.parametrize("ranks", [4, 16])
@pytest.mark.parametrize(
    "scenario, env, is_fault",
    [
        *((scenario, {}, False) for scenario in ("ok", "pause", "resume", "queued")),
        *((scenario, FAST_LAUNCHER, True) for scenario in ("kill", "quit")),
        *((scenario, WATCHDOG, True) for scenario in ("stall", "hang", "dereg", "gid")),
    ],
)
def test_nccl(mlx5, rdmatrace, scenario, env, is_fault, ranks):
    roce = {"FAKE_MLX5_ROCE": 1} if scenario == "gid" else {}
    result = nccl.ring(mlx5, scenario, ranks=ranks, steps=18, env={"RING_BYTES": 1024} | env | roce)
    assert verdict(rdmatrace, result.traces) == [[ranks // 2]] * is_fault


def rules_and_culprits(rdmatrace, traces):
    findings = [finding for finding in rdmatrace.findings(traces) if finding["severity"] != "note"]
    return [(each["severity"], each["rule"], [culprit["rank"] for culprit in each["culprits"]]) for each in findings]


def test_open_mpi_with_a_slow_rank(mlx5, rdmatrace):
    assert rules_and_culprits(rdmatrace, mpi.allreduce(mlx5, "rc_v", "slow", steps=SLOW_STEPS).traces) == [
        ("warning", "straggler", [2])
    ]


@pytest.mark.conda
def test_nccl_with_a_slow_rank(mlx5, rdmatrace):
    assert rules_and_culprits(rdmatrace, nccl.ring(mlx5, "slow", steps=40).traces) == [("warning", "straggler", [2])]


@pytest.mark.parametrize("scenario, rule", [("kill", "peer-gone"), ("slow", "straggler")])
def test_mpirun_makes_the_brief_packs(mlx5, rdmatrace, tmp_path, scenario, rule):
    """The recipe of rdmatrace-pack(1)."""
    traces = mpi.allreduce(mlx5, "rc_v", scenario, steps=SLOW_STEPS).traces
    (tmp_path / "packs").mkdir()
    script = f'{built(VIEWER)} pack --brief -o "{tmp_path}/packs/$(hostname).pack" {traces}'
    packing = process.run(["mpirun", "--allow-run-as-root", "--map-by", "ppr:1:node", "sh", "-c", script])
    assert packing.status == 0, packing.output
    assert rules_and_culprits(rdmatrace, tmp_path / "packs") == rules_and_culprits(rdmatrace, traces)
    assert rules_and_culprits(rdmatrace, traces)[0][1:] == (rule, [2])
    assert sum(pack.stat().st_size for pack in (tmp_path / "packs").iterdir()) < 4 * 200 * 1024
