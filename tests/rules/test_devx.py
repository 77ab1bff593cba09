"""Queues that are made through DEVX and driven by the program itself, with the real libmlx5 on the simulated card."""

import pytest

from findings import assert_first, problems
from harness.mlx5 import ROCE


def verdict(mlx5, rdmatrace, *case, env=None):
    """The errors and warnings of a case, which must behave as it does untraced."""
    untraced, traced = (run("devx_cases", *case, env=env) for run in (mlx5.run, mlx5.trace))
    assert (traced.status, traced.stdout) == (untraced.status, untraced.stdout)
    return problems(rdmatrace.findings(traced.traces))


@pytest.mark.parametrize("link", [{}, ROCE], ids=["infiniband", "roce"])
@pytest.mark.parametrize(
    "case, rule, values",
    [
        ("bad-create", "firmware-refused", ["CREATE_QP", "0xfa0500", "cqn_snd"]),
        ("bad-modify", "firmware-refused", ["INIT2RTR_QP", "0xfa0503", "mtu"]),
        ("no-peer", "peer-not-ready", ["IBV_WC_RETRY_EXC_ERR", "RESET", "0x81"]),
        ("wrong-psn", "peer-mismatch", ["PSN"]),
        ("no-receive", "no-receive-posted", ["IBV_WC_RNR_RETRY_EXC_ERR"]),
        ("lkey", "local-buffer", ["16 bytes past"]),
        ("stale-rkey", "remote-buffer", ["stale"]),
        ("short-key", "remote-buffer", ["24 bytes past"]),
        ("peer-closed", "peer-gone", ["destroyed"]),
        ("reconnect", "peer-not-ready", ["INIT"]),
    ],
)
def test_a_fault_gets_one_finding(mlx5, rdmatrace, case, rule, values, link):
    found = verdict(mlx5, rdmatrace, case, env=link)
    assert_first(found, rule, *values)
    assert len(found) == 1


@pytest.mark.parametrize("case", [["ok"], ["ok", "own-ring"], ["drained"]], ids=" ".join)
def test_a_success_and_a_flush_that_was_asked_for_are_quiet(mlx5, rdmatrace, case):
    assert verdict(mlx5, rdmatrace, *case) == []


@pytest.mark.parametrize("ending", ["own-ring", "query", "fail", "destroy", "abort", "_exit"])
def test_the_error_is_found_however_the_program_answers_it(mlx5, rdmatrace, ending):
    assert [finding["rule"] for finding in verdict(mlx5, rdmatrace, "no-peer", ending)] == ["peer-not-ready"]


def test_wild_commands_and_a_ring_that_was_unmapped_do_no_harm(mlx5, rdmatrace):
    assert verdict(mlx5, rdmatrace, "wild")
    assert verdict(mlx5, rdmatrace, "no-peer", "own-ring", "unmap") == []


def test_a_ring_in_a_devices_memory_is_named_as_not_searched(mlx5, rdmatrace):
    result = mlx5.trace("devx_cases", "ok", "gpu-ring", env={"FAKE_MLX5_PEER_MEMORY": 1})
    assert any(
        "errors were not looked for in 1 CQ" in spot
        for spot in rdmatrace.diagnose(result.traces)["coverage"]["blind_spots"]
    )
