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


def time_out_and_exit(job, *qps):
    for qp in qps:
        qp.send("IBV_WR_RDMA_WRITE")
    job.wait(0.6)
    for qp in qps:
        qp.complete_send("IBV_WC_RETRY_EXC_ERR")
        qp.process.exit(1)
    job.wait(1)


def blamed_links(job):
    return [(link["from"] and link["from"]["host"], link["host"]) for each in job.problems() for link in each["links"]]


def test_a_send_to_a_rank_that_has_given_up_says_nothing_of_its_port(job):
    senders = job.ring(job.ranks_on(0, 1, 2, 3))
    time_out_and_exit(job, senders[1])
    time_out_and_exit(job, senders[0])
    assert blamed_links(job) == [("node1", "node2")]


def test_nor_does_it_hide_the_port_that_is_dead(job):
    senders = job.ring(job.ranks_on(*range(6)))
    time_out_and_exit(job, senders[1], senders[2].peer)
    time_out_and_exit(job, senders[0], senders[3].peer)
    assert blamed_links(job) == [(None, "node2")]


def test_a_port_that_two_ranks_share_is_blamed_for_the_paths_of_both(job):
    ranks = job.ranks_on(0, 0, 1, 1, 2, 2)
    into, out = job.connect(ranks[1], ranks[2])[0], job.connect(ranks[3], ranks[4])[0]
    into.deliver(3)
    out.deliver(3)
    time_out_and_exit(job, into, out)
    assert blamed_links(job) == [(None, "node1")]
