"""A service that runs for days, with the traces of its clients too. test_connections.py has one end alone."""

from signal import SIGINT, SIGKILL, SIGSEGV, SIGTERM

import pytest

from harness.service import PORT, Server, begin_connecting, join, sockaddr

CLIENT = "192.0.2.2"  # That of node1.
DAY_S = 86400


@pytest.fixture
def server(job):
    return Server(job, port={"counters": {"link_downed": 0, "port_xmit_wait": 1}})


@pytest.fixture
def client(job):
    return job.process(host="node1")


def rules(job, *options):
    return [each["rule"] for each in job.problems(*options)]


def time_out_and_close(connection):
    connection.time_out()
    connection.disconnect()
    connection.destroy()


def be_refused(client, event, status, port=40000):
    connection = begin_connecting(client, CLIENT, port)
    connection.open("rdma_connect", event, status)
    return connection


@pytest.mark.parametrize("number, is_error", [(SIGINT, False), (SIGTERM, False), (SIGKILL, True)])
def test_a_client_that_is_told_to_stop_has_left(job, server, client, number, is_error):
    serving, _ = join(server, client, CLIENT)
    client.killed_by(number)
    serving.is_left()
    server.process.still_runs()
    assert job.verdict() == [("error", "peer-gone", [client])] * is_error


@pytest.mark.parametrize("disconnects", [False, True])
@pytest.mark.parametrize("server_gives_up", [False, True])
def test_a_client_that_leaves_before_its_reply_is_no_error_unless_the_server_gives_up(
    job, server, client, disconnects, server_gives_up
):
    serving, asking = join(server, client, CLIENT)
    asking.send()
    serving.receive()
    if disconnects:
        asking.disconnect()
        asking.destroy()
    client.exit(0)
    serving.time_out()
    serving.is_left()
    server.process.exit(1) if server_gives_up else server.process.still_runs()
    assert job.verdict() == [("error", "peer-gone", [client])] * server_gives_up


@pytest.mark.parametrize("status, severity", [(1, "error"), (None, "warning"), (0, None)])
def test_a_server_that_hangs_up_on_a_request_is_the_culprit(job, server, client, status, severity):
    serving, asking = join(server, client, CLIENT)
    job.wait(1)
    asking.send()
    serving.receive()
    serving.disconnect()
    asking.is_left()
    serving.event("DISCONNECTED")
    serving.destroy()
    client.still_runs() if status is None else client.exit(status)
    server.process.still_runs()
    assert job.verdict() == [(severity, "peer-left", [server.process])] * bool(severity)


@pytest.mark.parametrize("status", [4, 28])
@pytest.mark.parametrize("clients, expected", [(1, []), (5, ["cm-rejected"])])
def test_a_client_that_leaves_during_the_handshake_is_no_error_unless_all_do(job, server, status, clients, expected):
    for port in range(40000, 40000 + clients):
        late = server.request(port=port)
        late.open("rdma_accept", "REJECTED", status)
        late.destroy()
    job.wait(60)
    server.process.still_runs()
    assert rules(job) == expected


def test_clients_that_were_refused_on_purpose_failed_no_handshake(job, server):
    server.request().open("rdma_accept", "REJECTED", 28)
    for port in range(41000, 41005):
        server.request(port=port).reject()
    server.process.still_runs()
    assert rules(job) == []


def test_a_reply_that_is_lost_on_the_way_to_a_live_client_is_the_paths_fault(job, server, client):
    serving, asking = join(server, client, CLIENT)
    asking.send()
    serving.receive()
    serving.time_out()
    serving.disconnect()
    asking.is_left()
    serving.event("DISCONNECTED")
    client.still_runs()
    server.process.still_runs()
    assert rules(job) == ["path-lost"]


def test_a_server_that_is_killed_a_day_later_does_not_make_a_clients_leaving_an_error(job, server, client):
    serving, _ = join(server, client, CLIENT)
    client.killed_by(SIGINT)
    serving.is_left()
    job.wait(DAY_S)
    server.process.killed_by(SIGKILL)
    assert job.verdict() == []


def test_a_dead_listener_that_the_client_never_reached_is_not_blamed(job, server, client):
    server.process.killed_by(SIGKILL)
    job.wait(7 * DAY_S)
    be_refused(client, "REJECTED", 8)
    client.exit(1)
    assert rules(job) == ["cm-no-listener"]


@pytest.mark.parametrize("others_get_through, expected", [(True, ["peer-left"]), (False, ["port-down"])])
def test_an_old_flap_is_not_blamed_if_the_port_is_seen_to_work(job, server, others_get_through, expected):
    job.wait(DAY_S)
    other, gone = server.accept("198.51.100.8"), server.accept()
    gone.qp.send()
    job.wait(0.3)
    other.serve(5 * others_get_through)
    job.wait(0.3)
    gone.qp.complete_send("IBV_WC_RETRY_EXC_ERR")
    server.process.port(counters={"link_downed": 1, "port_xmit_wait": 1})
    server.process.still_runs()
    assert rules(job) == expected


@pytest.mark.parametrize("apart_s, is_the_cable", [(1, True), (DAY_S, False)])
def test_two_lost_paths_point_to_their_common_port_only_if_they_went_together(job, server, client, apart_s, is_the_cable):
    first, _ = join(server, client, CLIENT)
    second, _ = join(server, job.process(host="node2"), "192.0.2.3")
    first.time_out()
    job.wait(apart_s)
    second.time_out()
    assert ("lost its paths to other ports too" in job.text()) == is_the_cable


@pytest.mark.parametrize("requests, is_blamed", [(0, True), (200, False)])
def test_a_rejection_is_not_why_a_client_exits_after_working_with_another_server(job, client, requests, is_blamed):
    be_refused(client, "REJECTED", 28).destroy()
    spare = begin_connecting(client, CLIENT, 40001, server="192.0.2.9")
    spare.open("rdma_connect")
    for _ in range(requests):
        job.wait(DAY_S / requests)
        spare.send()
        spare.receive()
    client.exit(1)
    assert rules(job) == ["cm-rejected"] * is_blamed


def test_a_servers_fault_does_not_cause_a_rejection_of_the_day_before(job, server, client):
    asking = begin_connecting(client, CLIENT)
    asking.open("rdma_connect", event=None)
    server.request(CLIENT).reject()
    asking.event("REJECTED", 28)
    client.exit(1)
    job.wait(DAY_S)
    last = server.accept(requests=50)
    last.qp.send(lkey=0x999)
    last.qp.complete_send("IBV_WC_LOC_PROT_ERR")
    server.process.exit(1)
    assert rules(job) == ["cm-rejected", "local-buffer"]


@pytest.mark.parametrize("later_s, is_own_fault", [(1, False), (7200, True)])
def test_a_server_that_is_killed_long_after_an_error_did_not_die_of_it(job, server, client, later_s, is_own_fault):
    _, asking = join(server, client, CLIENT)
    time_out_and_close(server.accept())
    job.wait(later_s)
    server.process.killed_by(SIGKILL)
    asking.is_left()
    client.exit(1)
    assert ("peer-gone" in rules(job)) == is_own_fault


@pytest.mark.parametrize("number, rule", [(SIGKILL, "peer-gone"), (SIGSEGV, "crash")])
def test_a_client_finds_no_listener_because_its_server_died(job, server, client, number, rule):
    _, asking = join(server, client, CLIENT)
    server.process.killed_by(number)
    asking.is_left()
    for port in range(41000, 41003):
        job.wait(1)
        be_refused(client, "REJECTED", 8, port).destroy()
    client.still_runs()
    assert job.verdict() == [("error", rule, [server.process])]


@pytest.mark.parametrize("host, has_the_address", [("node0", True), ("node5", False)])
def test_a_full_backlog_is_that_of_the_host_with_the_address(job, host, has_the_address):
    server = job.process(host=host)
    server.call("rdma_listen", server.make("id", "rdma_create_id"), backlog=2, object={"src_addr": sockaddr("0.0.0.0", PORT)})
    pool = [begin_connecting(job.process(host="node1"), CLIENT, 40000 + n) for n in range(4)]
    for each in pool:
        each.open("rdma_connect", event=None)
    job.wait(60)
    for each in pool:
        each.event("UNREACHABLE", -110)
        each.process.exit(1)
    server.still_runs()
    assert ("backlog" in job.text()) == has_the_address


def test_a_client_that_was_killed_is_not_blamed_when_its_port_is_used_again(job, server, client):
    serving, _ = join(server, client, CLIENT)
    client.killed_by(SIGKILL)
    serving.is_left()
    job.wait(DAY_S)
    server.accept(CLIENT).is_left()
    server.process.still_runs()
    assert (rules(job), rules(job, "--last", "1h")) == (["peer-gone"], [])


@pytest.mark.parametrize("victim, earlier", [("server", ["earlier-fault"]), ("client", [])])
def test_a_peers_death_is_in_a_later_window_unless_it_is_over(job, server, client, victim, earlier):
    serving, asking = join(server, client, CLIENT)
    dead, left = (serving, asking) if victim == "server" else (asking, serving)
    dead.process.killed_by(SIGKILL)
    left.is_left()
    job.wait(3600)
    left.process.still_runs()
    assert [each["rule"] for each in job.findings("--last", "5m")] == earlier


def test_a_peers_address_selects_its_own_error_as_its_host_does(job, server, client):
    serving, asking = join(server, client, CLIENT)
    join(server, job.process(host="node2"), "192.0.2.3")
    asking.qp.send(lkey=0x999)
    asking.qp.complete_send("IBV_WC_LOC_PROT_ERR")
    asking.disconnect()
    serving.is_left()
    client.exit(1)
    assert [rules(job, "--peer", peer) for peer in (CLIENT, "node1", "192.0.2.3")] == [["local-buffer"]] * 2 + [[]]
