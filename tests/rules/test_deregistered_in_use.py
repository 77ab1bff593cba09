import pytest


@pytest.mark.parametrize("polled_first", [False, True])
def test_an_mr_that_is_deregistered_before_its_send_is_polled(job, polled_first):
    a, b = job.processes(2)
    out, _ = job.connect(a, b)
    out.send("IBV_WR_RDMA_WRITE")
    if polled_first:
        out.complete_send()
        out.send("IBV_WR_RDMA_WRITE", lkey=a.register())
    a.deregister(a.mr)
    out.complete_send()
    assert job.verdict() == [("warning", "deregistered-in-use", [a])] * (not polled_first)
