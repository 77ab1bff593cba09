"""`rdmatrace pack`, with and without --redact."""

import json
import re
import resource
import shutil
import socket
import stat
import struct
import subprocess

import pytest

from harness.build import PROGRAMS
from harness.viewer import pick, posted_ids

HEADER_SIZE = 20


@pytest.fixture
def pack(rdmatrace, tmp_path):
    def make(*args, name="job.zst"):
        rdmatrace.text("pack", "-o", tmp_path / name, *args)
        return tmp_path / name

    return make


def expanded(path):
    return subprocess.check_output(["zstd", "-dc", path])


def test_a_pack_reads_as_its_traces_did(rdmatrace, ring, pack):
    packed = pack(ring)
    assert rdmatrace.text("show", "--stacks", packed) == rdmatrace.text("show", "--stacks", ring)
    assert rdmatrace.show(pack(packed, name="again.zst")) == rdmatrace.show(ring)
    assert packed.stat().st_size < sum(trace.stat().st_size for trace in ring.iterdir()) / 10
    assert stat.S_IMODE(packed.stat().st_mode) == 0o600


def test_source_lines_outlive_the_binary(standin, rdmatrace, pack, tmp_path):
    program = shutil.copy(PROGRAMS / "host_signals", tmp_path / "program")
    traces = standin.trace(program, "segfault").traces
    before = rdmatrace.text("show", "--stacks", traces)
    packed = pack(traces)
    program.unlink()
    assert "signals.c:" in before and "signals.c:" not in rdmatrace.text("show", traces)
    assert rdmatrace.text("show", "--stacks", packed) == before


def test_a_running_process_is_packed_as_running(standin, rdmatrace, pack, tmp_path):
    with standin.tracing("host_traffic", "wait_for_input", traces=tmp_path / "live"):
        packed = pack(tmp_path / "live")
    assert posted_ids(rdmatrace.show("--follow", packed)) == [1, 2, 3, 4, 5]
    assert rdmatrace.text("show", packed).endswith("+++ still running when packed +++\n")


@pytest.mark.parametrize("options", [[], ["--redact"]])
def test_what_a_trace_lost_is_still_said_of_its_pack(standin, rdmatrace, pack, options):
    (trace,) = standin.trace("host_traffic", "writes", 20_000, env={"RDMATRACE_SIZE": "256K"}).trace_files
    recorded = bytearray(trace.read_bytes())
    chunk = recorded.index(b"CHNK\3\0\0\0")
    recorded[chunk : chunk + 4] = b"junk"
    trace.write_bytes(recorded[: recorded.rindex(b"CHNK") + 10])
    packed = pack(*options, trace)
    assert re.fullmatch(r".*cut short.*\n.*overwritten.*\n.*1 damaged chunk.*\n", rdmatrace("show", packed).stderr)
    assert posted_ids(rdmatrace.show(packed)) == posted_ids(rdmatrace.show(trace))


def test_no_input_or_other_trace_is_overwritten(rdmatrace, ring, pack):
    first, second, *_ = sorted(ring.iterdir())
    packed = pack(ring)
    for output, source, what in ((packed, packed, "an input"), (first, ring, "an input"), (first, second, "a trace")):
        before = output.read_bytes()
        result = rdmatrace("pack", "-o", output, source)
        assert (result.status, result.stderr) == (2, f"rdmatrace: {output} is {what}, and will not be overwritten\n")
        assert output.read_bytes() == before


def test_a_failed_write_leaves_the_earlier_file(rdmatrace, ring, tmp_path):
    (tmp_path / "out").mkdir()
    output = tmp_path / "out/job.zst"
    output.write_text("earlier")
    result = rdmatrace(
        "pack", "-o", output, ring, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    )
    assert (result.status, result.stderr) == (2, f"rdmatrace: cannot write {output}: File too large\n")
    assert (list(output.parent.iterdir()), output.read_text()) == ([output], "earlier")


def test_a_damaged_block_costs_only_its_own_trace(rdmatrace, ring, pack):
    packed = pack(ring)
    content = bytearray(packed.read_bytes())
    content[HEADER_SIZE + 100] ^= 0xFF
    packed.write_bytes(content)
    assert len(rdmatrace("show", packed).warnings) == 1
    assert {call["rank"] for call in rdmatrace.show(packed)} == {1, 2, 3}


def varint(number):
    return bytes([number & 0x7F | 0x80]) + varint(number >> 7) if number > 0x7F else bytes([number])


def bomb(header, blocks):
    """A pack whose one trace claims 128 KiB for each of its bytes."""
    trace = b"\x02" + varint(blocks << 17) + b"\x04\x01" * blocks
    index = b"\x01" + varint(len(trace)) + trace
    frame = subprocess.check_output(["zstd", f"--stream-size={len(index)}"], input=index)
    return header + bytes(blocks) + frame + struct.pack("<IIQ", 0x184D2A5D, 8, HEADER_SIZE + blocks)


@pytest.mark.parametrize(
    "spoil, cause",
    [
        (lambda content: content[:-1], "cut short"),
        (lambda content: content[:16] + b"\x07" + content[17:], "pack version 7 is newer"),
        (lambda content: content[:-8] + bytes([255] * 8), "its index is unreadable"),
        (lambda content: bomb(content[:HEADER_SIZE], 10_000), "expand more than 1024 times"),
    ],
    ids=["cut", "newer", "index", "bomb"],
)
def test_a_bad_pack_is_refused_in_one_line(rdmatrace, writes, pack, spoil, cause):
    packed = pack(writes)
    packed.write_bytes(spoil(packed.read_bytes()))
    result = rdmatrace("show", packed)
    assert (result.status, result.stdout, [cause in line for line in result.warnings]) == (2, "", [True])


def test_a_redacted_pack_holds_no_name_or_address(rdmatrace, ring, pack):
    content = expanded(pack("--redact", ring))
    names = [b"node0", b"node1", b"payroll", b"host_ring", b"loop.c", bytes(PROGRAMS.parent), b"/usr/lib"]
    names += [open("/proc/sys/kernel/random/boot_id", "rb").read().strip(), b"\xff\xff" + socket.inet_aton("10.0.0.1")]
    assert [name for name in names if name in content] == []
    addresses = {int(text, 16) for text in re.findall(r'"(0x[0-9a-f]{10,})"', json.dumps(rdmatrace.show(ring)))}
    assert addresses
    assert [
        address for address in addresses if struct.pack("<Q", address) in content or varint(address) in content
    ] == []


def test_redaction_is_consistent_across_traces(rdmatrace, ring, pack):
    calls = rdmatrace.show(pack("--redact", ring))
    assert [pick(call, "rank", "call", "error") for call in calls] == [
        pick(call, "rank", "call", "error") for call in rdmatrace.show(ring)
    ]
    assert [(call["host"], call["args"]["gid"]) for call in calls if call["call"] == "ibv_query_gid"][::2] == [
        ("host1", "::ffff:240.0.1.1"),
        ("host1", "::ffff:240.0.1.1"),
        ("host2", "::ffff:240.0.1.2"),
        ("host2", "::ffff:240.0.1.2"),
    ]
    paths = [
        call["args"]["attr"].get("ah_attr") for call in calls if call["call"] == "ibv_modify_qp" and call["rank"] == 1
    ]
    assert [path["grh"]["dgid"] for path in paths if path] == ["::ffff:240.0.1.2", "::ffff:240.0.1.1"]


def test_redaction_keeps_requests_within_their_regions(rdmatrace, writes, pack):
    def facts(path):
        region, *_, post = rdmatrace.show("--call", "ibv_reg_mr,ibv_post_send", path)
        (request,) = post["args"]["wr"]
        start, key = int(region["args"]["addr"], 16), region["object"]["lkey"]
        assert (request["sg_list"][0]["lkey"], request["rkey"]) == (key, key)
        assert (int(request["sg_list"][0]["addr"], 16) - start, int(request["remote_addr"], 16) - start) == (0, 64)
        return start, key

    (start, key), (new_start, new_key) = facts(writes), facts(pack("--redact", writes))
    assert (new_start != start, new_start % 65536 == start % 65536, new_key != key) == (True, True, True)


def test_a_redacted_crash_keeps_its_address_and_its_owner_can_find_the_line(standin, rdmatrace, pack, tmp_path):
    packed = pack("--redact", standin.trace("host_signals", "segfault").traces)
    assert re.search(r"SIGSEGV at address 0x34 \+\+\+ at file\d+\+0x", rdmatrace.text("show", "--failed", packed))
    build_id = rdmatrace.show(packed)[0]["site"]["build_id"]
    (tmp_path / ".build-id" / build_id[:2]).mkdir(parents=True)
    (tmp_path / ".build-id" / build_id[:2] / f"{build_id[2:]}.debug").symlink_to(PROGRAMS / "host_signals")
    assert "at fault_at (signals.c:" in rdmatrace.text("show", "--failed", "--debug-dir", tmp_path, packed)


def test_private_data_is_redacted(standin, pack):
    traces = standin.trace("host_quirks", "cm_secret", env={"RDMATRACE_PRIVATE_DATA": 1}).traces
    assert (b"SECRET" in expanded(pack(traces)), b"SECRET" in expanded(pack("--redact", traces))) == (True, False)


@pytest.mark.parametrize("options", [[], ["--redact"]])
def test_a_pack_gets_the_same_diagnosis(rdmatrace, ring, pack, options):
    rules = [pick(finding, "rule", "severity") for finding in rdmatrace.findings(ring)]
    assert (
        rules and [pick(finding, "rule", "severity") for finding in rdmatrace.findings(pack(*options, ring))] == rules
    )


def test_redaction_keeps_only_those_values_of_variables_that_identify_nothing(standin, pack):
    kept = {"UCX_NET_DEVICES": "mlx5_0:1,mlx5_1:1", "NCCL_IB_TIMEOUT": "20", "UCX_RNDV_THRESH": "8K", "UCX_TLS": "rc"}
    replaced = {"NCCL_SOCKET_IFNAME": "site-lan", "NCCL_COMM_ID": "10.9.8.7", "NCCL_TOPO_FILE": "/srv/topo.xml"}
    content = expanded(pack("--redact", standin.trace("host_traffic", "writes", 1, env=kept | replaced).traces))
    assert all(f"{name}={value}".encode() in content for name, value in kept.items())
    assert all(f"{name}=value".encode() in content and text.encode() not in content for name, text in replaced.items())
