"""Programs that others wrote give the same result on Soft-RoCE, traced and untraced."""

import re
from dataclasses import dataclass

import pytest

from harness.leaks import MARKED, assert_no_leak
from harness.viewer import completions, pick


@dataclass
class Pair:
    server: str
    client: str
    prints: str  # What shows, in the client's output, that it did its work.
    makes: str  # A call that its trace must have.


def same_at_both_ends(server, client_adds, prints, makes):
    return Pair(server, f"{server} {client_adds}", prints, makes)


def pingpong(kind, options="", makes="ibv_post_send"):
    return same_at_both_ends(f"ibv_{kind}_pingpong -g 1 -n 100 -s 512 {options}", "127.0.0.1", "100 iters in", makes)


def perftest(name, options="-x 1", address="127.0.0.1", makes="ibv_post_send"):
    return same_at_both_ends(f"ib_{name} {options} -n 200 -F", address, r"\n \d+ +200 ", makes)


DAT_CONF = 'lab u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "lab0 0" ""'
DAPL = f"echo '{DAT_CONF}' >dat-$$.conf; DAT_OVERRIDE=dat-$$.conf dtestcm -P lab -c 2"
UCX = "ucx_perftest -t am_lat -x rc_verbs -d rxe0:1 -n 100 -w 10"
LIBFABRIC = "fi_pingpong -p verbs -e msg -I 20 -S 64"
# Untraced too, it waits for ever if its client leaves before acknowledging the reply. Then the pair is run again.
RDMA_SERVER = "timeout 20 rdma_server"
TIMED_OUT = 124

PAIRS = {
    "rc_pingpong": pingpong("rc"),
    "rc_pingpong-extended": pingpong("rc", "-N -e", makes="ibv_wr_send"),
    "uc_pingpong": pingpong("uc"),
    "ud_pingpong": pingpong("ud"),
    "srq_pingpong": pingpong("srq", makes="ibv_post_srq_recv"),
    "send_bw": perftest("send_bw", "-x 1 -s 1024"),
    "write_bw": perftest("write_bw", "-x 1 -s 1024"),
    "read_lat": perftest("read_lat"),
    "atomic_lat": perftest("atomic_lat"),
    "write_bw-cm": perftest("write_bw", "-R -s 1024", "192.0.2.1", makes="rdma_connect"),
    "rping": Pair("rping -s -a 192.0.2.1 -C 3", "rping -c -v -a 192.0.2.1 -C 3", "rdma-ping-2", "rdma_accept"),
    "ucmatose": same_at_both_ends("ucmatose", "-s 192.0.2.1", "return status 0", "rdma_disconnect"),
    "udaddy": same_at_both_ends("udaddy", "-s 192.0.2.1", "return status 0", "ibv_create_ah_from_wc"),
    "rstream": same_at_both_ends("rstream -S 100 -C 10 -I 10", "-s 192.0.2.1", "custom +100 +10 +10 ", "rdma_listen"),
    "rdma_server": Pair(RDMA_SERVER, "rdma_client -s 192.0.2.1", "rdma_client: end 0", "rdma_get_request"),
    "libfabric": same_at_both_ends(LIBFABRIC, "192.0.2.1", "64 +20 +=20", "rdma_connect"),
    "ucx": same_at_both_ends(UCX, "127.0.0.1", "Final: +100 ", "ibv_post_send"),
    "qperf": Pair("qperf", "qperf 192.0.2.1 -cm1 -t 1 rc_lat quit", "latency +=", "ibv_get_cq_event"),
    "dapl": same_at_both_ends(DAPL, "-h 192.0.2.1", "Connections: .*Num=2", "rdma_connect"),
}
# One for each API and kind of QP. The others differ from these in little, and each takes the lab several seconds.
IN_EVERY_RUN = {"rc_pingpong-extended", "uc_pingpong", "srq_pingpong", "send_bw", "rping", "udaddy"}


# qperf frees its PD before its MR. With rdma_cm, the child that serves a test then destroys the QP of its listening id,
# which has none, and dies of it.
FAULTS_OF_THEIR_OWN = {"qperf": {"object-busy", "crash"}}


@pytest.mark.full
def test_qperf_crashes_untraced_too(lab):
    lab.run("dmesg --clear")
    lab.pair(PAIRS["qperf"].server, PAIRS["qperf"].client)
    assert re.search(r"qperf\[\d+\]: segfault at 0 .* in libibverbs", lab.run("sleep 1; dmesg").stdout)


@pytest.mark.parametrize(
    "pair",
    [
        pytest.param(pair, id=name, marks=() if name in IN_EVERY_RUN else pytest.mark.full)
        for name, pair in PAIRS.items()
    ],
)
def test_a_pair_works_traced_as_it_does_untraced(lab, rdmatrace, pair):
    for run in (lab.pair, lab.trace_pair):
        for _ in range(5):
            server, client = run(pair.server, pair.client, timeout=120)
            if server.status != TIMED_OUT:
                break
        assert (server.status, client.status) == (0, 0), (run.__name__, server.output, client.output)
        assert re.search(pair.prints, client.output), (run.__name__, client.output)
    assert server.warnings + client.warnings == []
    assert pair.makes in rdmatrace.counts(client.traces)
    found = [finding for finding in rdmatrace.findings(client.traces) if finding["severity"] != "note"]
    assert {finding["rule"] for finding in found} == FAULTS_OF_THEIR_OWN.get(pair.server, set()), found


@pytest.mark.parametrize("command", ["ibv_devices", "ibv_devinfo -v"])
def test_a_query_tool_prints_the_same(lab, command):
    untraced, traced = lab.run(command), lab.trace(command)
    assert "rxe0" in untraced.stdout
    assert (traced.status, traced.stdout, traced.stderr) == (0, untraced.stdout, untraced.stderr)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "rping" else pytest.mark.full) for name in PAIRS]
)
def test_nothing_of_its_stack_or_heap_reaches_a_trace(lab, rdmatrace, tmp_path, name):
    _, client = lab.trace_pair(PAIRS[name].server, PAIRS[name].client, env=MARKED, timeout=120)
    assert re.search(PAIRS[name].prints, client.output), client.output
    assert_no_leak(rdmatrace, client.traces, tmp_path)


def trace_pingpong(lab, command):
    server, client = lab.trace_pair(command, f"{command} 127.0.0.1")
    assert (server.status, client.status) == (0, 0)
    return server, client


@pytest.mark.parametrize("option, send", [("", "ibv_post_send"), ("-N", "ibv_wr_send")])
def test_rc_pingpong_shows_every_send_and_completion(lab, rdmatrace, option, send):
    _, client = trace_pingpong(lab, f"ibv_rc_pingpong -g 1 -n 100 {option}")
    calls = rdmatrace.show(client.traces)
    assert [call["call"] for call in calls].count(send) == rdmatrace.counts(client.traces)[send] == 200
    assert [wc["status"] for wc in completions(calls)] == ["IBV_WC_SUCCESS"] * 400


def test_each_receive_of_ud_pingpong_names_the_senders_qp(lab, rdmatrace):
    server, client = trace_pingpong(lab, "ibv_ud_pingpong -g 1 -n 100 -s 512")
    one, other = [int(re.search(r"local address: .* QPN (\w+)", end.stdout).group(1), 16) for end in (server, client)]
    receives = [wc for wc in completions(rdmatrace.show(client.traces)) if wc["opcode"] == "IBV_WC_RECV"]
    assert sorted(pick(wc, "qp_num", "src_qp") for wc in receives) == sorted([(one, other), (other, one)] * 100)


def run_rdma_core_suite(run, selection):
    """The outcome of each test of the suite that python3-pyverbs installs, and the result of the whole."""
    result = run(
        f"""
        cp -r /usr/share/doc/rdma-core/tests . && gunzip -r tests
        PYTHONPATH=. /usr/bin/python3 tests/run_tests.py --dev rxe0 --gid 1 -v {selection}
        """,
        env={"RDMATRACE_SIZE": "1M"},
        timeout=1800,
    )
    outcomes = dict(re.findall(r"^test_\w+ \(([\w.]+)\)(?:\n.*)? \.\.\. (ok|skipped|FAIL|ERROR)", result.stderr, re.M))
    # It fails now and then on Soft-RoCE, untraced too.
    return {name: outcome for name, outcome in outcomes.items() if "test_resize_cq" not in name}, result


@pytest.mark.parametrize(
    "selection, least_passes",
    [
        pytest.param("-k test_qpex -k test_cqex", 10, id="extended"),
        pytest.param("", 80, id="all", marks=pytest.mark.full),
    ],
)
def test_rdma_cores_own_suite_gives_the_same_outcomes(lab, rdmatrace, selection, least_passes):
    expected, untraced = run_rdma_core_suite(lab.run, selection)
    assert list(expected.values()).count("ok") >= least_passes, untraced.output
    outcomes, traced = run_rdma_core_suite(lab.trace, selection)
    assert outcomes == expected, traced.output
    assert traced.warnings == []
    assert {"ibv_wr_send", "ibv_start_poll"} <= rdmatrace.counts(traced.traces).keys()
