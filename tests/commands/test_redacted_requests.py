"""What a request must not give away: pointers in the numbers that a program chooses, and stale memory."""

import struct

from harness.packs import expanded
from harness.viewer import completions, pick, posted_ids

POINTER = 0x7F3A_5C81_D240
TAGGED = [POINTER, POINTER | 1, POINTER | 1 << 56, POINTER | 0xBEEF << 48, POINTER << 16 | 7, POINTER >> 3]
TAGGED += [5 << 32 | POINTER & 0xFFFF_FFFF]
STALE = int.from_bytes(b"S3CR", "little")
SIGNALED, INLINE, HAS_EXTRA = 2, 8, 128


def test_a_pointer_in_a_wr_id_becomes_a_serial_number_and_still_joins(rdmatrace, job, redacted):
    sender, _ = job.connect(*job.processes(2))
    for wr_id in [7, *TAGGED, TAGGED[0]]:
        sender.send("IBV_WR_RDMA_WRITE", wr_id=wr_id)
        sender.complete_send()
    sender.send("IBV_WR_RDMA_WRITE", wr_id=TAGGED[2], length=1 << 20)
    sender.complete_send("IBV_WC_LOC_PROT_ERR")
    pack = redacted(job.write())
    calls = rdmatrace.show(pack)
    serials = posted_ids(calls)[1:8]
    assert sorted(serials) == [10**12 + serial for serial in range(1, 8)]
    expected = [7, *serials, serials[0], serials[2]]
    assert (posted_ids(calls), [wc["wr_id"] for wc in completions(calls)]) == (expected, expected)
    assert [value for value in TAGGED if struct.pack("<Q", value) in expanded(pack)] == []
    assert [finding["rule"] for finding in rdmatrace.findings(pack)] == ["local-buffer"]


def test_a_pointer_in_a_context_becomes_a_serial_number(rdmatrace, job, redacted):
    process = job.process()
    for context in TAGGED:
        process.make("cq", "ibv_create_cq", context=process.context, cq_context=context)
    calls = rdmatrace.show("--call", "ibv_create_cq", redacted(job.write()))[1:]
    assert [int(call["args"]["cq_context"], 16) - 10**12 for call in calls] == [1, 2, 3, 4, 5, 6, 7]


def test_a_tagged_address_is_moved_and_a_well_known_one_does_not_tell_how_far(rdmatrace, job, redacted):
    process = job.process()
    addresses = [POINTER, POINTER | 0xB4 << 56, POINTER + 4096 | 0xB4 << 56, 0xDEADBEEF_DEADBEEF, 2**64 - 1]
    for address in addresses:
        process.register(address)
    calls = rdmatrace.show("--call", "ibv_reg_mr", redacted(job.write()))[1:]
    plain, tagged, same_tag, known, map_failed = (int(c["args"]["addr"], 16) - a for c, a in zip(calls, addresses))
    assert (len({0, plain, tagged, known}), same_tag, map_failed) == (4, tagged, 0)


def post_as_recorded_whole(process, qp, opcode, flags=0, remote=STALE, key=STALE, lkey=300, srqn=None):
    """A request as recorders once stored it, with every member that the program left unset."""
    flags |= SIGNALED | (HAS_EXTRA if srqn else 0)
    body = struct.pack("<4I", 0, 0, 0, 1)
    body += struct.pack("<QQIIBBH", 1, remote, key, STALE, process.job.schema.number(opcode), flags, 1)
    body += struct.pack("<QQIIi", 1, STALE, 0, srqn, 1) if srqn else b""
    body += struct.pack("<QII", 0x10000, 8, lkey)
    process.trace.verb(process.job.tick(), "ibv_post_send", qp, body, process.site("ibv_post_send"))


def test_members_that_a_request_does_not_define_are_neither_shown_nor_packed(rdmatrace, job, redacted, tmp_path):
    process = job.process()
    rc = process.qp().id
    xrc = process.make("qp", "ibv_create_qp", object={"qp_num": 9, "qp_type": "IBV_QPT_XRC_SEND"})
    post_as_recorded_whole(process, rc, "IBV_WR_SEND")
    post_as_recorded_whole(process, rc, "IBV_WR_SEND", INLINE, lkey=STALE)
    post_as_recorded_whole(process, rc, "IBV_WR_RDMA_WRITE", INLINE, remote=64, key=300, lkey=0)
    post_as_recorded_whole(process, rc, "IBV_WR_ATOMIC_FETCH_AND_ADD", remote=64, key=300, srqn=STALE)
    post_as_recorded_whole(process, xrc, "IBV_WR_ATOMIC_FETCH_AND_ADD", remote=64, key=300, srqn=77)
    traces = job.write()
    pack = redacted(traces)
    for source in (traces, pack):
        requests = [call["args"]["wr"][0] for call in rdmatrace.show("--call", "ibv_post_send", source)]
        assert [(list(wr)[4:], "lkey" in wr["sg_list"][0]) for wr in requests] == [
            ([], True),
            ([], False),
            (["remote_addr", "rkey"], False),
            (["remote_addr", "rkey", "compare_add"], True),
            (["remote_addr", "rkey", "compare_add", "remote_srqn"], True),
        ]
        assert pick(requests[-1], "remote_addr", "remote_srqn") == ("0x40", 77)
    assert b"S3CR" not in expanded(pack)
    for command in ("show", "report -o -", "export --format perfetto -o -"):
        assert f"{STALE:x}" not in rdmatrace.text(*command.split(), traces), command
