"""What differs by provider: on the real libmlx5 over the simulated card, and on built traces."""

import ipaddress
import re

import pytest

from findings import assert_first, assert_mentions, problems, text_of
from harness.build import SOURCE
from harness.builder import CONNECTX
from harness.mlx5 import ROCE
from harness.trace_writer import FACTS


def test_vendor_err_is_given_in_both_bases_and_found_by_either(mlx5, rdmatrace):
    traces = mlx5.trace("verbs_cases", "rkey").traces
    finding = assert_first(rdmatrace.findings(traces), "remote-buffer", "vendor_err 0x88 (136)", "on mlx5")
    assert finding["values"]["vendor_err"] == 136
    for line in ["136", "0x88", "vendor err 136", "NET/IB: Got completion from peer with status=10 vendor_err=136"]:
        saw = rdmatrace.diagnose("--saw", line, traces)["saw"]
        assert (saw["found"], saw["is_cause"], saw["rule"]) == (True, True, "remote-buffer"), line
        assert_mentions(saw["answer"], "0x88 (136)", "the peer refused the access")
    assert not rdmatrace.diagnose("--saw", "vendor err 88", traces)["saw"]["found"]


@pytest.mark.parametrize(
    "device, status, is_explained",
    [
        (CONNECTX, "IBV_WC_LOC_PROT_ERR", True),
        (CONNECTX | {"name": "mlx5_0", "vendor_id": 0x119F}, "IBV_WC_LOC_PROT_ERR", True),
        (CONNECTX, "IBV_WC_LOC_QP_OP_ERR", False),
        (CONNECTX | {"vendor_part_id": 4099}, "IBV_WC_LOC_PROT_ERR", False),
        ({}, "IBV_WC_LOC_PROT_ERR", False),
    ],
    ids=["mlx5", "another brand", "another status", "ConnectX-3", "another vendor"],
)
def test_a_vendor_err_has_its_meaning_only_on_its_own_provider(job, device, status, is_explained):
    out, _ = job.connect(*job.processes(2, device=device))
    out.send()
    out.complete_send(status, vendor_err=0x51)
    text = text_of(job.problems()[0])
    assert ("0x51 (81)" in text, "ACS" in text) == (True, is_explained)


@pytest.mark.parametrize("sizes", [("rc", 8, 0), ("rc", 1, 220), ("ud", 1, 0), ("writes", 3, 0), ("writes", 1, 93)])
def test_the_depth_that_is_advised_for_a_ring_is_the_most_that_libmlx5_takes(mlx5, rdmatrace, sizes):
    kind, sges, inline = sizes
    result = mlx5.trace("host_providers", "ring", kind, 32768, sges, inline, env=ROCE)
    finding = assert_first(rdmatrace.findings(result.traces), "limit-exceeded", "32768", "64 bytes")
    most = int(re.search(r"at most (\d+)", finding["fix"])[1])
    tries = [mlx5.run("host_providers", "ring", kind, depth, sges, inline, env=ROCE) for depth in (most, most + 1)]
    assert [each.status for each in tries] == [0, 1]


def test_a_send_before_rts_on_mlx5_is_not_a_full_queue(mlx5, rdmatrace):
    result = mlx5.trace("verbs_cases", "unconnected")
    assert_first(rdmatrace.findings(result.traces), "post-wrong-state", "ENOMEM", "RTS")


def test_the_unsignalled_write_that_failed_is_found_among_equal_wr_ids(mlx5, rdmatrace):
    result = mlx5.trace("host_providers", "equal_ids", env=ROCE)
    assert result.stdout == "remote access error\n"
    assert not assert_first(rdmatrace.findings(result.traces), "remote-buffer", "0xbad00")["likely"]


def test_a_bad_request_after_a_signalled_one_is_not_the_one_that_failed(job):
    out, _ = job.connect(*job.processes(2))
    out.send("IBV_WR_RDMA_WRITE", wr_id=0, signalled=False)
    out.send("IBV_WR_RDMA_WRITE", wr_id=0)
    out.send("IBV_WR_RDMA_WRITE", wr_id=0, signalled=False, rkey=0xBAD00)
    out.complete_send("IBV_WC_REM_ACCESS_ERR")
    assert job.verdict() == [("error", "unexplained", [])]


@pytest.mark.parametrize("device, likely", [(CONNECTX, True), ({}, False)], ids=["mlx5", "other"])
def test_a_connectx_may_have_begun_its_retries_before_the_peer_closed(job, device, likely):
    out, into = job.connect(*job.processes(2, device=device))
    out.deliver()
    out.send()
    job.wait(1)
    into.destroy()
    job.wait(2.66)
    out.complete_send("IBV_WC_RETRY_EXC_ERR")
    assert assert_first(job.findings(), "peer-gone")["likely"] == likely


@pytest.mark.parametrize("device, rule", [(CONNECTX, "hang"), ({}, "peer-mismatch")], ids=["mlx5", "other"])
def test_mlx5_reads_with_a_max_rd_atomic_of_0(job, device, rule):
    out, _ = job.connect(*job.processes(2, device=device))
    out.modify(max_rd_atomic=0)
    out.send("IBV_WR_RDMA_READ")
    out.process.spin()
    job.wait(5)
    out.process.exit(1)
    assert_first(job.findings(), rule)


@pytest.mark.parametrize("prefix, is_paired", [("fec0:0:0:2", True), ("fe80:0:0:0", False)])
def test_across_infiniband_subnets_the_gid_finds_the_peer(job, prefix, is_paired):
    a, b = job.process(host="node1"), job.process(host="node2")
    for lid, process in enumerate([a, b], start=1):
        process.gid = ipaddress.IPv6Address(f"{prefix}::{lid}").packed
        process.port(lid=lid, link_layer=1)
    out, into = a.qp(), b.qp()
    out.connect(into, dlid=0x4000)
    into.connect(out, dlid=0x4001)
    out.send("IBV_WR_RDMA_WRITE", rkey=0xBAD00)
    out.complete_send("IBV_WC_REM_ACCESS_ERR")
    assert ("is not the key of any" in job.problems()[0]["message"]) == is_paired


@pytest.mark.parametrize("error, cause", [("ENODEV", "is down or gone"), ("ENETUNREACH", "no route")])
def test_enodev_for_an_address_is_about_the_source_interface(job, error, cause):
    a, b = job.process(), job.process(host="node1")
    path = {"is_global": 1, "port_num": 1, "grh": {"dgid": b.gid, "sgid_index": 1}}
    a.call("ibv_create_ah", a.pd, error, pd=a.pd, attr=path)
    assert cause in assert_first(job.findings(), "address-unreachable")["cause"]


def test_counters_are_read_once_for_a_device_in_use_and_never_inside_a_poll(mlx5, rdmatrace):
    folder = mlx5.env(**ROCE)["SYSFS_PATH"] / "class/infiniband/mlx5_0/ports/1/hw_counters"
    folder.mkdir(exist_ok=True)
    (folder / "rx_write_requests").write_text("7\n")
    result = mlx5.trace("host_providers", "counters", folder / "req_transport_retries_exceeded", env=ROCE)
    assert result.stdout == "transport retry counter exceeded\n"
    (finding,) = problems(rdmatrace.findings(result.traces))
    assert_mentions(text_of(finding), "req_transport_retries_exceeded rose by 1000", "is in none of these traces")
    assert b"rx_write_requests" not in result.trace_files[0].read_bytes()


def test_the_counters_that_rose_most_are_shown_first(job):
    a = job.process()
    a.port(counters={"missing_resp": 500})
    out = a.qp()
    out.connect(job.process(host="node1").qp())
    out.peer.process.trace.write = lambda *_: None
    out.send()
    job.wait(1)
    few = {f"a_{number}_err": 2 for number in range(12)}
    many = {"unresponsive_remote_events": 30, "roce_adp_retrans": 900, "missing_resp": 540, "link_downed": 0}
    a.port(counters=few | many | {"port_xmit_wait": 10**9, "rx_bytes": 10**12})
    out.complete_send("IBV_WC_RETRY_EXC_ERR")
    risen = re.findall(r"(\w+) rose by (\d+)", job.problems()[0]["evidence"])
    assert risen[:3] == [("roce_adp_retrans", "900"), ("missing_resp", "40"), ("unresponsive_remote_events", "30")]
    assert risen[10:] == [("port_xmit_wait", "1000000000")]


@pytest.mark.parametrize(
    "error, words",
    [("ENOMEM", "limit"), ("EAGAIN", "resources"), ("EINVAL", "parameter"), ("ETIMEDOUT", "did not answer")],
)
def test_a_firmware_command_that_gives_only_an_errno_has_a_likely_cause(job, error, words):
    process = job.process(device=CONNECTX)
    process.call("mlx5dv_devx_obj_create", process.context, error, context=process.context, opcode=0x500)
    process.exit(1)
    assert assert_first(job.findings(), "firmware-refused", words)["likely"]


def test_explain_knows_every_variable_that_a_fix_names(rdmatrace):
    names = set(re.findall(r"\b(?:NCCL|UCX|FI|OMPI)_\w+", (SOURCE / "viewer/rules/engine/middleware.cpp").read_text()))
    assert len(names) > 20
    assert [name for name in sorted(names) if rdmatrace("explain", name).status != 0] == []


@pytest.mark.parametrize("library, is_advised", [("/lib/libnccl.so.2", True), ("/lib/libnvshmem.so", False)])
def test_a_librarys_variable_is_advised_only_for_its_own_calls(job, library, is_advised):
    a, b = job.processes(2, library=library)
    a.trace.call(job.tick(), "@variables", {"environment": ["NCCL_IB_TIMEOUT=14"]}, stream=FACTS)
    out, _ = job.connect(a, b)
    out.deliver()
    out.send()
    job.wait(1)
    out.complete_send("IBV_WC_RETRY_EXC_ERR")
    b.still_runs()
    finding = assert_first(job.findings(), "path-lost")
    assert ("NCCL_IB_TIMEOUT; it is 14 now" in finding["fix"], finding["likely"]) == (is_advised, True)
