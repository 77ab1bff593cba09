"""One end of a service alone: who ended a connection, what was under way, and whose reply is overdue."""

import signal

import pytest
from findings import assert_first, assert_mentions, text_of

from harness.service import PORT, SERVER, Server, begin_connecting, connect, sockaddr, wall_time


def only(findings, rule):
    (finding,) = [each for each in findings if each["rule"] == rule]
    return finding


def peers(connections):
    return [(each["peer"]["address"], each["peer"]["port"]) for each in connections]


def test_the_summary_lists_each_connection_and_who_closed_it(job, rdmatrace):
    server = Server(job)
    opened = wall_time(job)
    left, dropped, _ = (server.accept("198.51.100.7", 40000 + n, requests=n) for n in (1, 2, 3))
    server.request("198.51.100.8", 1).reject()
    job.wait(5)
    left.is_left()
    dropped.disconnect()
    dropped.event("DISCONNECTED")
    server.process.still_runs()
    listed = rdmatrace.summary(job.write())["connections"]
    assert peers(listed) == [("198.51.100.7", 40001), ("198.51.100.7", 40002), ("198.51.100.7", 40003)]
    assert [(each["closed_by"], each["why"]) for each in listed] == [
        ("peer", "the peer disconnected or ended"),
        ("local", "the program disconnected"),
        (None, None),
    ]
    assert [(each["bytes_sent"], each["bytes_received"]) for each in listed] == [(64, 100), (128, 200), (192, 300)]
    assert listed[0]["opened"] == pytest.approx(opened, abs=0.01)
    assert [each["closed"] for each in listed] == [pytest.approx(opened + 5, abs=0.01)] * 2 + [None]
    assert_mentions(rdmatrace.text("summary", job.folder), "Connections: 3, 1 open", "from 198.51.100.7:40001")


def test_a_client_that_leaves_is_named_and_is_no_error(job):
    server = Server(job)
    server.accept("198.51.100.7", 40001).is_left()
    server.accept("198.51.100.9", 40002).is_left()
    server.process.still_runs()
    assert job.verdict() == []
    note = only(job.findings(), "peer-left")
    assert note["message"].startswith("the client at 198.51.100.9:40002 ended its connection")
    assert (note["count"], note["ongoing"]) == (2, False)
    assert_mentions(job.text(), "No error or warning", "198.51.100.7:40001")


def test_nor_is_it_an_error_that_the_reply_to_it_failed(job):
    server = Server(job)
    client = server.accept()
    client.time_out()
    client.disconnect()
    client.event("DISCONNECTED")
    server.process.still_runs()
    assert job.verdict() == []
    assert_mentions(text_of(only(job.findings(), "peer-left")), "with work under way", "IBV_WC_RETRY_EXC_ERR")


@pytest.mark.parametrize("disconnects", [True, False])
@pytest.mark.parametrize("answer_after_s, status", [(5, 0), (0, -110)], ids=["late", "timed out"])
def test_but_it_is_if_the_clients_host_did_not_answer(job, answer_after_s, status, disconnects):
    server = Server(job)
    client = server.accept()
    client.time_out()
    if disconnects:
        client.disconnect()
    job.wait(answer_after_s)
    client.event("DISCONNECTED", status)
    server.process.still_runs()
    assert_first(job.problems(), "unexplained", "the peer stopped answering", "from 198.51.100.7:40000")


@pytest.mark.parametrize("other, severity", [("198.51.100.8", "warning"), ("198.51.100.7", "error")])
def test_a_silent_client_is_a_warning_if_another_host_got_through_meanwhile(job, other, severity):
    server = Server(job)
    silent, busy = server.accept("198.51.100.7", 1), server.accept(other, 2)
    silent.qp.send()
    job.wait(0.3)
    busy.serve(1)
    job.wait(0.3)
    silent.qp.complete_send("IBV_WC_RETRY_EXC_ERR")
    server.process.still_runs()
    assert_first(job.problems(), "peer-left|unexplained", "198.51.100.7:1", "stopped answering", severity=severity)


def test_a_client_that_gives_up_when_its_server_goes(job):
    client = job.process()
    connection = connect(client)
    connection.send()
    connection.is_left()
    client.exit(1)
    (finding,) = job.problems()
    assert (finding["severity"], finding["rule"], finding["likely"]) == ("error", "peer-left", False)
    assert_mentions(text_of(finding), "192.0.2.1:6379 was ended from the other side", "then exited with 1", "no reply")


@pytest.mark.parametrize("status, later_s", [(0, 0), (1, 10)], ids=["exits well", "fails much later"])
def test_a_client_whose_server_closed_and_that_did_not_give_up_on_that(job, status, later_s):
    client = job.process()
    connect(client).is_left()
    job.wait(later_s)
    client.exit(status)
    assert job.verdict() == []


def test_a_client_that_reconnects_has_a_warning_that_is_over(job):
    client = job.process()
    first = connect(client)
    first.send()
    first.is_left()
    job.wait(3)
    connect(client)
    client.still_runs()
    finding = assert_first(job.problems(), "peer-left", "it is over", severity="warning")
    assert (finding["ongoing"], finding["over_by"]) == (False, pytest.approx(wall_time(job), abs=0.01))


def test_a_refused_client_is_named_though_the_next_was_served(job):
    server = Server(job)
    refused = server.request("198.51.100.7", 40001)
    server.process.register(error="ENOMEM")
    refused.reject()
    job.wait(1)
    served = server.request("198.51.100.7", 40002)
    server.process.register()
    served.open("rdma_accept")
    served.serve(40)
    server.process.still_runs()
    (finding,) = job.problems()
    assert (finding["severity"], finding["ongoing"]) == ("error", False)
    assert peers(finding["connections"]) == [("198.51.100.7", 40001)]


def test_of_two_requests_that_waited_the_refused_one_is_named(job):
    server = Server(job)
    refused, served = server.request("198.51.100.7", 1), server.request("198.51.100.8", 2)
    server.process.register(error="ENOMEM")
    refused.reject()
    server.process.register()
    served.open("rdma_accept")
    served.serve(40)
    server.process.still_runs()
    (finding,) = job.problems()
    assert peers(finding["connections"]) == [("198.51.100.7", 1)]
    assert job.verdict("--peer", "198.51.100.8") == []


def drop_a_request(process):
    """What librdmacm does inside rdma_get_cm_event when it cannot open the device for a new client."""
    process.beneath("ibv_open_device", error="EMFILE")
    process.beneath("rdma_destroy_id", process.new_id("id"))


@pytest.mark.parametrize("is_served_later", [False, True])
def test_requests_that_librdmacm_drops_in_silence_are_an_error(job, is_served_later):
    server = Server(job)
    for _ in range(300):
        drop_a_request(server.process)
    if is_served_later:
        server.accept()
    server.process.still_runs()
    (error,) = job.problems()
    assert (error["rule"], error["count"], error["ongoing"]) == ("descriptor-limit", 300, not is_served_later)
    assert "librdmacm turned a client away without telling the program" in error["message"]


def test_an_id_that_librdmacm_made_for_a_probe_is_no_request(job):
    server = Server(job)
    probe = server.process.new_id("id")
    server.process.beneath("rdma_create_id", probe)
    server.process.beneath("rdma_bind_addr", probe, "EMFILE")
    server.process.beneath("rdma_destroy_id", probe)
    server.accept()
    server.process.still_runs()
    assert job.verdict() == []


@pytest.mark.parametrize("later_s, rules", [(0, ["descriptor-limit"]), (60, ["cm-rejected", "descriptor-limit"])])
def test_a_rejection_follows_from_the_request_that_was_dropped_just_then(job, later_s, rules):
    server, client = Server(job), job.process()
    drop_a_request(server.process)
    job.wait(later_s)
    connection = begin_connecting(client)
    connection.open("rdma_connect", event=None)
    connection.event("REJECTED", 28)
    client.exit(1)
    server.process.still_runs()
    assert sorted(error["rule"] for error in job.problems()) == rules


@pytest.mark.parametrize("peer_does, later_s", [("die", 0.1), ("die", 600), ("close", 0.1), ("run", 0.1)])
def test_without_rdma_cm_a_qp_that_is_closed_just_after_its_peer_died_was_lost(job, peer_does, later_s):
    server, client = job.processes(2)
    own, theirs = job.connect(server, client)
    theirs.deliver()
    if peer_does == "close":
        theirs.destroy()
    if peer_does != "run":
        client.vanish()
    job.wait(later_s)
    own.destroy()
    server.still_runs()
    if peer_does == "run":
        client.still_runs()
    assert job.verdict() == ([("error", "peer-gone", [client])] if (peer_does, later_s) == ("die", 0.1) else [])


@pytest.mark.parametrize("survivor, goes_on, is_over", [("server", False, True), ("client", False, False), ("client", True, True)])
def test_such_a_loss_is_over_for_a_server_at_once_and_for_a_client_when_a_request_succeeds(job, survivor, goes_on, is_over):
    server, client = job.processes(2)
    alive, dead = (server, client) if survivor == "server" else (client, server)
    own, theirs = job.connect(alive, dead)
    theirs.deliver()
    dead.vanish()
    own.destroy()
    job.wait(5)
    if goes_on:
        other = job.process()
        job.connect(alive, other)[0].deliver()
        other.still_runs()
    alive.still_runs()
    assert [(each["rule"], each["ongoing"]) for each in job.problems()] == [("peer-gone", not is_over)]


@pytest.mark.parametrize("was_active, rule", [(True, "port-down"), (False, "address-unreachable")])
def test_a_qp_that_cannot_be_connected_since_its_port_went_down(job, was_active, rule):
    process, peer = job.process(port={"state": "IBV_PORT_ACTIVE" if was_active else "IBV_PORT_DOWN"}), job.process()
    qp = process.qp()
    qp.modify(qp_state="IBV_QPS_INIT", port_num=1)
    process.port(state="IBV_PORT_DOWN")
    qp.modify("ENETUNREACH", qp_state="IBV_QPS_RTR", ah_attr={"is_global": 1, "port_num": 1, "grh": {"dgid": peer.gid, "sgid_index": 1}})
    process.exit(1)
    peer.still_runs()
    assert [error["rule"] for error in job.problems()] == [rule]


def test_a_second_try_for_the_same_client_makes_a_failure_good(job):
    server = Server(job)
    client = server.request()
    server.process.register(error="ENOMEM")
    server.process.register()
    client.reject()
    server.process.still_runs()
    assert job.verdict() == []


def waiting_client(job, seconds, slowest_reply_s=0):
    client = job.process()
    connection = connect(client)
    connection.receive()  # A greeting, so that the counts of messages do not tell who spoke first.
    connection.send()
    job.wait(slowest_reply_s)
    connection.receive()
    job.wait(slowest_reply_s + 0.2)
    connection.send_and_wait_in_epoll()
    job.wait(seconds)
    client.still_runs()


def test_a_client_that_waits_in_epoll_for_its_reply(job, rdmatrace):
    waiting_client(job, 9)
    diagnosis = rdmatrace.diagnose(job.write())
    assert diagnosis["verdict"] == "unknown"
    finding = assert_first(diagnosis["findings"], "no-reply", "epoll", "acknowledged the request", severity="note")
    assert finding["message"].endswith("sent a request to 192.0.2.1:6379 9 s ago, and has received nothing since")
    assert finding["ongoing"]


def test_after_the_limit_that_wait_is_a_hang(job):
    waiting_client(job, 40)
    assert_first(job.problems(), "hang", "has received nothing since", severity="warning")


def test_a_reply_is_not_overdue_where_one_has_taken_as_long(job, rdmatrace):
    waiting_client(job, 9, slowest_reply_s=6)
    assert rdmatrace.diagnose(job.write())["verdict"] == "ok"


def client_with_keepalives(job, replies, keepalives, period_s=5, between=lambda other: None):
    client = job.process()
    connection, other = connect(client, requests=0), connect(client, requests=0)
    for _ in range(replies):
        connection.send()
        connection.receive()
    for _ in range(keepalives):
        connection.send()
        job.wait(period_s)
        between(other)
    connection.send_and_wait_in_epoll()
    job.wait(0.5)
    client.still_runs()


def test_keepalives_do_not_hide_a_request_without_a_reply(job, rdmatrace):
    client_with_keepalives(job, replies=20, keepalives=2)
    diagnosis = rdmatrace.diagnose(job.write())
    assert diagnosis["verdict"] == "unknown"
    finding = assert_first(diagnosis["findings"], "no-reply", "has sent 2 messages since", severity="note")
    assert finding["message"].endswith("10.5 s ago, and has received nothing since")


@pytest.mark.parametrize("is_answered, rules", [(False, ["no-reply"]), (True, ["stall"])])
def test_a_keepalive_ends_no_stall_unless_other_traffic_comes_too(job, rdmatrace, is_answered, rules):
    client_with_keepalives(job, replies=20, keepalives=1, between=lambda other: is_answered and other.receive())
    found = [finding["rule"] for finding in rdmatrace.findings(job.write())]
    assert [rule for rule in found if rule in ("no-reply", "stall")] == rules


def test_keepalives_do_not_put_off_the_hang(job):
    client_with_keepalives(job, replies=20, keepalives=8)
    assert_first(job.problems(), "hang", "has received nothing since", severity="warning")


@pytest.mark.parametrize(
    "traffic",
    [
        pytest.param({"replies": 4, "keepalives": 2}, id="reports-after-a-handshake"),
        pytest.param({"replies": 20, "keepalives": 10}, id="as-many-as-half-of-the-replies"),
        pytest.param({"replies": 20, "keepalives": 8, "period_s": 0.5}, id="sent-before-a-reply-is-overdue"),
        pytest.param({"replies": 20, "keepalives": 8, "between": lambda other: other.receive()}, id="other-traffic"),
    ],
)
def test_messages_at_intervals_may_need_no_reply(job, rdmatrace, traffic):
    client_with_keepalives(job, **traffic)
    assert rdmatrace.diagnose(job.write())["verdict"] == "ok"


def test_a_client_whose_last_message_needs_no_reply_is_idle(job, rdmatrace):
    client = job.process()
    connection = connect(client, requests=0)
    for acknowledge in (connection.send, connection.send, connection.send_and_wait_in_epoll):
        connection.send()
        connection.receive()
        acknowledge()
    job.wait(100)
    client.still_runs()
    assert rdmatrace.diagnose(job.write())["verdict"] == "ok"


def test_a_client_that_answers_what_its_server_pushes_is_idle(job, rdmatrace):
    client = job.process()
    connection = connect(client, requests=0)
    for answer in [connection.send] * 4 + [connection.send_and_wait_in_epoll]:
        job.wait(0.1)
        connection.receive()
        answer()
    job.wait(100)
    client.killed_by(signal.SIGTERM)
    assert rdmatrace.diagnose(job.write())["verdict"] == "ok"


def test_a_server_that_has_replied_is_idle_though_it_greeted_its_client(job, rdmatrace):
    server = Server(job)
    client = server.accept(requests=0)
    client.send()
    client.receive()
    client.send_and_wait_in_epoll()
    job.wait(100)
    server.process.still_runs()
    assert rdmatrace.diagnose(job.write())["verdict"] == "ok"


@pytest.mark.parametrize("has_left", [False, True])
def test_a_stopped_server_is_a_warning_while_it_has_a_client(job, has_left):
    server = Server(job)
    client = server.accept()
    if has_left:
        client.is_left()
    job.wait(4)
    server.process.still_runs("T")
    assert job.verdict() == ([] if has_left else [("warning", "peer-silent", [server.process])])
    assert has_left or "is stopped, with 1 open connection" in job.problems()[0]["message"]


@pytest.mark.parametrize("is_freed_later", [False, True])
def test_a_clean_up_that_fails_for_each_connection_is_a_leak(job, is_freed_later):
    server = Server(job)
    process = server.process
    for port in range(7):
        own_cq = process.cq = process.make("cq", "ibv_create_cq", object={"cqe": 64, "context": process.context})
        client = server.accept("198.51.100.7", port)
        client.event("DISCONNECTED")
        process.call("ibv_destroy_cq", own_cq, "EBUSY", cq=own_cq)
        client.destroy()
        if is_freed_later:
            process.call("ibv_destroy_cq", own_cq, cq=own_cq)
    process.still_runs()
    if is_freed_later:
        assert job.verdict() == []
        return
    (leak,) = job.problems()
    assert_first([leak], "object-busy", "a leak for each connection: 7 CQs were never freed", severity="warning")
    assert (leak["count"], leak["ongoing"]) == (7, True)


SPELLINGS = {
    "198.51.100.7": [1, 2],
    " 198.51.100.7:2\r\n": [2],
    "198.51.100.7 port 2": [2],
    "::ffff:198.51.100.7": [1, 2],
    "198.51.100.70": [3],
    "2001:DB8:0::1": [4],
    "[2001:db8::1]:4": [4],
    "[2001:db8::1]": [4],
}


@pytest.fixture
def four_clients(job):
    server = Server(job)
    for peer in [("198.51.100.7", 1), ("198.51.100.7", 2), ("198.51.100.70", 3), ("2001:db8::1", 4)]:
        server.accept(*peer).is_left()
    server.process.killed_by(signal.SIGTERM)
    return job.write()


@pytest.mark.parametrize("typed", SPELLINGS)
def test_a_peer_is_chosen_alike_in_each_command(rdmatrace, four_clients, typed):
    ports = SPELLINGS[typed]
    assert [port for _, port in peers(rdmatrace.summary("--peer", typed, four_clients)["connections"])] == ports
    note = only(rdmatrace.findings("--peer", typed, four_clients), "peer-left")
    assert sorted(port for _, port in peers(note["connections"])) == ports
    calls = [call["call"] for call in rdmatrace.show("--peer", typed, four_clients)]
    assert (calls.count("rdma_accept"), calls.count("ibv_post_send")) == (len(ports), 3 * len(ports))


@pytest.mark.parametrize("command", ["summary", "diagnose", "show"])
@pytest.mark.parametrize(
    "typed, cause", [("198.51.100.9", "such as 198.51.100.70:3"), ("198.51.100.7:99999", "port"), (" ", "address")]
)
def test_a_peer_that_is_not_there_is_refused(rdmatrace, four_clients, command, typed, cause):
    result = rdmatrace(command, "--peer", typed, four_clients)
    assert (result.status, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize("host, holds_it", [("node0", True), ("node1", False)])
def test_a_port_is_in_use_only_by_an_id_of_the_same_host(job, host, holds_it):
    """Both processes make the same calls, so their ids have the same name."""
    Server(job, host=host).process.still_runs()
    second = job.process()
    second.call("rdma_bind_addr", second.make("id", "rdma_create_id"), "EADDRINUSE", addr=sockaddr(SERVER, PORT))
    second.exit(1)
    assert ("has that port" in job.text()) == holds_it
