"""Where no cause is found: the verdict `unknown`, and the help that an `unexplained` finding still gives."""

from signal import SIGTERM

import pytest

from findings import text_of
from harness.viewer import Viewer


def verdict(job, rdmatrace):
    return rdmatrace.diagnose(job.write())["verdict"]


@pytest.mark.parametrize("status, expected", [(0, "ok"), (1, "unknown")])
def test_a_bad_exit_with_no_rdma_failure_is_not_ok(job, rdmatrace, status, expected):
    job.process().exit(status)
    assert verdict(job, rdmatrace) == expected


@pytest.mark.parametrize("still_s, expected", [(5, "unknown"), (0.2, "ok")])
def test_a_job_that_was_ended_while_it_stood_still_says_where_each_process_was(job, rdmatrace, still_s, expected):
    ranks = job.ranks(2)
    job.ring(ranks)
    ranks[0].spin()
    job.wait(still_s)
    [rank.killed_by(SIGTERM) for rank in ranks]
    assert verdict(job, rdmatrace) == expected
    if expected == "unknown":
        (note,) = (finding for finding in job.findings() if finding["rule"] == "stood-still")
        assert "polled cq#1 and found nothing for 5 s" in note["evidence"] and "the last thing that rank 1" in note["evidence"]
        assert "No error" not in job.text()


def test_an_idle_server_that_is_shut_down_after_its_client_left_is_ok(job, rdmatrace):
    client, server = job.processes(2)
    job.connect(client, server)[0].deliver()
    client.exit(0)
    job.wait(60)
    server.killed_by(SIGTERM)
    assert verdict(job, rdmatrace) == "ok"


def test_a_failed_call_gives_its_objects_and_what_differs_from_the_calls_that_worked(job):
    process = job.process()
    qp = process.qp()
    for rate, burst in [(100, 1), (100, 2), (200, 3)]:
        attr = {"rate_limit": rate, "max_burst_sz": burst, "typical_pkt_sz": 7}
        process.call("ibv_modify_qp_rate_limit", qp.id, "EINVAL" if rate == 200 else None, qp=qp.id, attr=attr)
    process.exit(1)
    (finding,) = job.problems()
    assert finding["rule"] == "unexplained"
    assert "was made by ibv_create_qp" in text_of(finding) and "was in INIT" in text_of(finding)
    assert "attr.rate_limit is 200 here, and was 100" in text_of(finding)
    assert "max_burst_sz is" not in text_of(finding) and "typical_pkt_sz is" not in text_of(finding)


def test_a_failed_request_gives_what_differs_from_the_qps_that_worked(job):
    a, b = job.processes(2)
    [job.connect(a, b, timeout=14)[0].deliver() for _ in range(2)]
    odd = job.connect(a, b, timeout=18)[0]
    odd.send()
    odd.complete_send("IBV_WC_BAD_RESP_ERR")
    (finding,) = job.problems()
    assert finding["rule"] == "unexplained"
    assert "timeout is 18 here, and was 14 in 2 QPs from the same line that worked" in text_of(finding)


def test_a_trace_that_is_cut_short_is_not_ok(job, rdmatrace):
    ends = job.processes(2)
    job.connect(*ends)[0].deliver()
    [process.exit(0) for process in ends]
    folder = job.write()
    assert Viewer.diagnose(rdmatrace, folder)["verdict"] == "ok"
    trace = next(folder.glob("*.rdmatrace"))
    trace.write_bytes(trace.read_bytes()[: trace.stat().st_size // 2])
    diagnosis = Viewer.diagnose(rdmatrace, folder)
    assert (diagnosis["verdict"], diagnosis["findings"][-1]["rule"]) == ("unknown", "not-seen")
