"""Which failed calls did harm, on built traces."""

from signal import SIGKILL, SIGTERM

import pytest

UCX = {"library": "/usr/lib/ucx/libuct_ib.so.0"}
BAD_FLAGS = {"addr": 0x900000, "length": 1 << 20, "access": "IBV_ACCESS_REMOTE_WRITE", "error": "EINVAL"}


def probe(process):
    process.call("ibv_alloc_dm", process.context, "EINVAL", context=process.context)


@pytest.mark.parametrize("line", [0, 1], ids=["same_site", "other_site"])
def test_an_unrelated_success_is_no_recovery(job, line):
    process = job.process()
    process.register(**BAD_FLAGS)
    process.register(addr=0x5000, length=64, line=line)
    process.exit(1)
    assert job.verdict() == [("error", "mr-access-flags", [process])]


def test_a_success_on_the_same_memory_is_a_recovery_however_the_process_ends(job):
    process = job.process()
    process.register(**BAD_FLAGS)
    process.register(addr=0x900000, length=4096, line=1)
    process.exit(1)
    assert [finding["rule"] for finding in job.findings()] == ["ended-badly", "recovered"]


def test_another_devx_command_is_no_recovery(job):
    process = job.process()
    process.call("mlx5dv_devx_obj_create", process.context, "EREMOTEIO", context=process.context, opcode=0x500)
    process.call("mlx5dv_devx_obj_create", process.context, context=process.context, opcode=0x200)
    process.exit(1)
    assert job.verdict() == [("error", "unexplained", [process])]


@pytest.mark.parametrize("messages, status, is_error", [(1, 0, False), (0, 0, False), (0, 1, True), (1, 1, True), (100, 1, False)])
def test_a_failure_is_a_probe_if_the_work_went_on(job, messages, status, is_error):
    a, b = job.processes(2)
    probe(a)
    job.connect(a, b)[0].deliver(messages)
    a.exit(status)
    assert job.verdict() == [("error", "unexplained", [a])] * is_error


def test_a_failure_in_the_midst_of_traffic_is_why_the_process_gave_up_just_after(job):
    a, b = job.processes(2)
    out, _ = job.connect(a, b)
    out.deliver(100)
    a.register(**BAD_FLAGS)
    out.deliver(100)
    a.exit(1)
    assert job.verdict() == [("error", "mr-access-flags", [a])]


def test_a_probe_takes_no_blame_for_a_killed_rank(job):
    ranks = job.ranks(3, **UCX)
    for rank in ranks:
        probe(rank)
        rank.hide_data_path()
    ranks[1].killed_by(SIGKILL)
    ranks[0].exit(1)
    ranks[2].killed_by(SIGTERM)
    assert job.verdict() == [("error", "peer-gone", [ranks[1]])]


def test_the_wait_for_a_rank_that_hit_memlock_is_folded_into_that(job):
    ranks = job.ranks(4, **UCX)
    job.ring(ranks, srq=True)
    limits = {"limits": {"memlock": 1 << 20, "pinned_bytes": 1 << 19}}
    ranks[2].register(addr=0x900000, length=1 << 20, error="ENOMEM", evidence=limits)
    [rank.spin() for rank in ranks]
    job.wait(5)
    [rank.killed_by(SIGTERM) for rank in ranks]
    assert job.verdict() == [("error", "memlock-limit", [ranks[2]])]
    assert len(job.problems()[0]["affected"]) == 3


def test_so_is_the_wait_for_a_rank_that_tries_again_for_ever(job):
    ranks = job.ranks(4, **UCX)
    senders = [job.connect(a, b, srq=True)[0] for a, b in zip(ranks, ranks[1:] + ranks[:1])]
    limits = {"limits": {"memlock": 1 << 20, "pinned_bytes": 1 << 19}}
    ranks[2].register(addr=0x900000, length=1 << 20, error="ENOMEM", evidence=limits)
    job.wait(2)
    for sender in senders:  # What was already under way.
        sender.deliver()
        sender.peer.receive()
    [rank.spin() for rank in ranks if rank is not ranks[2]]
    job.wait(60)
    ranks[2].register(addr=0x900000, length=1 << 20, error="ENOMEM", evidence=limits)
    [rank.killed_by(SIGTERM) for rank in ranks]
    assert job.verdict() == [("error", "memlock-limit", [ranks[2]])]
    assert len(job.problems()[0]["affected"]) == 3


@pytest.mark.parametrize("status, severity", [(0, "warning"), (1, "error")])
def test_a_failed_clean_up_is_one_warning_unless_the_process_gave_up_on_it(job, status, severity):
    process = job.process()
    process.qp()
    process.call("ibv_destroy_cq", process.cq, "EBUSY", cq=process.cq)
    process.call("ibv_dealloc_pd", process.pd, "EBUSY", pd=process.pd)
    process.exit(status)
    assert job.verdict()[0] == (severity, "object-busy", [process])
    assert status != 0 or len(job.verdict()) == 1


def test_a_failure_after_very_many_failed_qps_is_not_lost(job):
    # Many traces leave each a small allowance, so that most of these QPs are forgotten.
    a, b, *_ = job.processes(256)
    for _ in range(600):
        out, _ = job.connect(a, b)
        out.send("IBV_WR_RDMA_WRITE", rkey=0xDEAD)
        out.complete_send("IBV_WC_REM_ACCESS_ERR")
        out.destroy()
    out, _ = job.connect(a, b)
    out.send(length=9000)
    out.complete_send("IBV_WC_LOC_PROT_ERR")
    assert [(finding["rule"], finding["count"]) for finding in job.problems()] == [
        ("remote-buffer", 600),
        ("local-buffer", 1),
    ]


@pytest.mark.parametrize("error, counts_qps_too", [("ENOMEM", False), ("EAGAIN", True)])
def test_dead_qps_are_blamed_only_for_a_limit_that_they_count_against(job, error, counts_qps_too):
    """A cgroup's quota is for objects of all kinds, and max_mr for MRs alone."""
    process = job.process(device={"max_mr": 100 if counts_qps_too else 1})
    for _ in range(8):
        process.qp().modify(qp_state="IBV_QPS_ERR")
    process.register(addr=0x20000, error=error)
    process.exit(1)
    assert ("ibv_destroy_qp" in job.problems()[0]["fix"]) == counts_qps_too
