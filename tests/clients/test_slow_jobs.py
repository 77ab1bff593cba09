"""Real clients with a bad cable or a slow rank, and without. docs/slow-jobs.md has the scores of many such runs."""

import shlex

import pytest

from harness import job, mpi
from harness.build import PROGRAMS, SOURCE, VIEWER, built, from_conda_forge

SUPPORT = SOURCE / "tests/support"
full, conda = pytest.mark.full, pytest.mark.conda


def problems(rdmatrace, traces):
    return [finding for finding in rdmatrace.findings(traces) if finding["severity"] != "note"]


def with_a_bad_cable(lab, client, fault):
    mpirun, env = mpi.launcher(lab, "rc_v")
    env |= {"MPIRUN": shlex.join(map(str, mpirun)), "UCX_RC_TIMEOUT": "500ms", "TRACES": "$WORK/traces", "HEALTHY_S": 3}
    env["FAULTY_S"] = 4 if fault in ("blackhole", "mtu") else 8
    if client == "nccl":
        env["RING_NCCL"] = from_conda_forge("nccl-2.32") / "lib/libnccl.so.2"
    command = f"{SUPPORT}/lab/with-cables {SUPPORT}/clients/bad-cable {client} {fault}"
    return lab.run(command, env, job.TIMEOUT_S).traces


@pytest.mark.parametrize(
    "client, fault, rule",
    [
        pytest.param(client, fault, rule, marks=conda if client == "nccl" else full)
        for client in ("mpi", "nccl")
        for fault, rule in [
            *((fault, "slow-link") for fault in ("lossy", "delay", "narrow")),
            ("blackhole", "path-lost"),
            ("mtu", "path-mtu"),
            ("none", None),
        ]
    ],
)
def test_a_bad_cable_is_named_and_no_rank_is(lab, rdmatrace, client, fault, rule):
    findings = problems(rdmatrace, with_a_bad_cable(lab, client, fault))
    assert [(finding["rule"], finding["culprits"]) for finding in findings] == [(rule, [])] * bool(rule)
    for finding in findings:
        (link,) = finding["links"]
        assert ("n2", "rxe_2") in [(end["host"], end["device"]) for end in (link, link["from"]) if end]


@pytest.mark.parametrize(
    "run, rule",
    [
        ("nccl-narrow", "slow-link"),
        ("mpi-narrow", "slow-link"),
        ("nccl-blackhole", "path-lost"),
        ("nccl-blackhole-crowded", "path-lost"),  # By chance, one rank polled much less than the others.
        ("nccl-mtu", "path-mtu"),
    ],
)
def test_the_kept_runs_with_a_bad_cable(rdmatrace, run, rule):
    """They are such runs after `pack --brief --redact`, which renames the hosts."""
    (finding,) = problems(rdmatrace, SOURCE / f"tests/clients/bad_cables/{run}.pack")
    assert (finding["rule"], finding["culprits"]) == (rule, [])
    assert [link["device"] for link in finding["links"]] == ["rxe_2"]


def test_a_healthy_run_in_which_the_scheduler_held_two_ranks_back_for_seconds(rdmatrace):
    assert problems(rdmatrace, SOURCE / "tests/clients/healthy/lammps-on-crowded-cpus.pack") == []


@pytest.mark.parametrize(
    "transport, scenario, steps, culprits",
    [
        pytest.param("rc_v", "uneven", 200, [2], marks=full),
        pytest.param("rc_v", "even", 100, None, marks=full),
        ("rc_v", "tired", 600, [2]),
        pytest.param("rc_x", "uneven", 200, [2], marks=full),
        pytest.param("rc_x", "even", 200, None, marks=full),
    ],
)
def test_a_rank_that_is_a_little_slower_is_named(mlx5, rdmatrace, transport, scenario, steps, culprits):
    findings = problems(rdmatrace, mpi.allreduce(mlx5, transport, scenario, steps=steps).traces)
    named = [(finding["rule"], [culprit["rank"] for culprit in finding["culprits"]]) for finding in findings]
    assert named == [("straggler", culprits)] * bool(culprits)
    for finding in findings:
        assert "it waited for a CPU for" in finding["evidence"]


def test_one_rank_of_a_host_reads_its_counters(mlx5, rdmatrace):
    counter = mlx5.env()["SYSFS_PATH"] / "class/infiniband/mlx5_0/ports/1/hw_counters/Nak Sequence Error"
    counter.parent.mkdir(exist_ok=True)
    counter.write_text("5\n")
    traces = mlx5.new_folder()
    rank = f"{built(VIEWER)} run -q -o {traces} sh -c '{built(PROGRAMS / 'verbs_cases')} ok old; sleep 2'"
    script = f'for RANK in 0 1 2; do export RANK; {rank} & done; sleep 1.5; echo 12 >"{counter}"; wait'
    assert mlx5.run("/bin/sh", "-c", script, env={"WORLD_SIZE": 3, "TORCHELASTIC_RUN_ID": "job"}).status == 0
    assert [(each["name"], each["rise"]) for each in rdmatrace.summary(traces)["counters"]] == [("Nak_Sequence_Error", 7)]
    assert sum(b"Nak_Sequence_Error 7\n" in path.read_bytes() for path in traces.iterdir()) == 1
