"""A connection that had worked runs out of retries while its peer lives. Each cause stands beside its near misses."""

import pytest


@pytest.fixture
def out(job):
    sender, _ = job.connect(job.process(), job.process(host="node1"))
    return sender


def deliver(qp, length):
    qp.send("IBV_WR_RDMA_WRITE", length=length)
    qp.complete_send()


def lose(job, qp, length, **port):
    """Returns the rules of the findings. `port` is how the sender's port looks at the failure."""
    qp.send("IBV_WR_RDMA_WRITE", length=length)
    job.wait(1)
    qp.process.port(**port)
    qp.complete_send("IBV_WC_RETRY_EXC_ERR")
    job.wait(1)
    return [finding["rule"] for finding in job.problems()]


@pytest.mark.parametrize(
    "delivered, lost, rule",
    [(100, 4096, "path-mtu"), (512, 1024, "path-mtu"), (1024, 4096, "path-lost"), (100, 600, "path-lost")],
)
def test_only_the_first_full_packets_point_to_the_networks_mtu(job, out, delivered, lost, rule):
    deliver(out, delivered)
    assert lose(job, out, lost) == [rule]


def test_another_qp_that_carried_full_packets_clears_the_mtu(job, out):
    deliver(job.connect(out.process, out.peer.process)[0], 4096)
    deliver(out, 100)
    assert lose(job, out, 4096) == ["path-lost"]


@pytest.mark.parametrize(
    "port, rule",
    [
        ({"gid_index": 2}, "gid-changed"),
        ({}, "path-lost"),
        ({"gid_index": 2, "state": "IBV_PORT_DOWN"}, "port-down"),
    ],
)
def test_a_gid_that_moved_is_the_cause_unless_the_link_took_it(job, out, port, rule):
    deliver(out, 64)
    assert lose(job, out, 64, **port) == [rule]
