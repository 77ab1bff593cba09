"""A trace from a later recorder, which has more than this viewer knows, is read as far as it is understood."""

import struct
import subprocess

import pytest

from harness import trace_editor as editor
from harness.viewer import outline, pick, posted_ids

UNKNOWN = 50  # As a kind, a convention, a shape, a privacy or a kind of chunk.


@pytest.fixture
def trace(standin):
    (path,) = standin.trace("host_traffic", "writes", 3).trace_files
    return editor.Trace(path)


@pytest.fixture
def calls(rdmatrace):
    """The calls of `show`, which must have nothing to warn about."""

    def show(*args):
        assert rdmatrace("show", *args).stderr == ""
        return rdmatrace.show(*args)

    return show


@pytest.fixture
def pack(rdmatrace, tmp_path):
    def make(*args):
        rdmatrace.text("pack", "-o", tmp_path / "job.zst", *args)
        return tmp_path / "job.zst"

    return make


def insert_verb_first(trace):
    """Gives every call another index, and makes room for 40 verbs and 8 more bytes in every table's entries."""
    verb = {editor.CALL_NAME: b"mlx5dv_wr_memcpy", editor.CALL_STRUCT: 0, editor.CALL_SHAPE: 9}
    trace.schema.insert(trace.schema.index(trace.entries(editor.CALL)[0]), [editor.CALL, editor.encode(verb.items())])
    trace.counts = [count + bytes(8) for count in [bytes(editor.COUNT_SIZE), *trace.counts]]
    (layout,) = trace.entries(editor.LAYOUT)
    (_, count_size), (_, thread_size), (_, verbs), (_, queue_size) = editor.decode(layout[1])
    layout[1] = editor.encode(enumerate([count_size + 8, thread_size + 64, verbs + 8, queue_size + 8]))
    trace.header += b"\xff" * 64
    for chunk in trace.chunks:
        body, counts_end = chunk.body, 64 + 8 * verbs
        if chunk.kind == editor.THREADS:
            chunk.body = body[:64] + bytes(8) + body[64:counts_end] + bytes(56) + body[counts_end:thread_size]
        if chunk.kind == editor.QUEUES:
            chunk.body = b"".join(body[at : at + queue_size] + bytes(8) for at in range(0, len(body), queue_size))
        for at in chunk.record_offsets():
            if body[at + 2] >= editor.FIRST_VERB_RECORD:
                body[at + 2] += 1
            elif body[at + 2] == editor.CALL_RECORD:
                struct.pack_into("<H", body, at + 4, struct.unpack_from("<H", body, at + 4)[0] + 1)


def test_an_added_verb_and_larger_tables_change_nothing(trace, calls, rdmatrace, pack):
    before, counts = calls(trace.path), rdmatrace.counts(trace.path)
    insert_verb_first(trace)
    assert calls(trace.save()) == before
    assert rdmatrace.counts(trace.path) == counts == rdmatrace.counts(pack("--redact", trace.path))
    assert calls(pack(trace.path)) == before


def test_a_new_verb_of_a_known_shape_is_decoded(trace, calls, rdmatrace):
    trace.change_call("ibv_post_send", {editor.CALL_NAME: b"ibv_post_later"})
    posts = calls("--call", "ibv_post_later", trace.save())
    assert [post["args"]["wr"][0]["wr_id"] for post in posts] == [1, 2, 3]
    assert rdmatrace.counts(trace.path)["ibv_post_later"] == 3


def test_a_verb_of_a_new_shape_is_shown_without_its_arguments(trace, calls, pack):
    trace.change_call("ibv_post_send", {editor.CALL_NAME: b"ibv_post_later", editor.CALL_SHAPE: UNKNOWN})
    for path in trace.save(), pack("--redact", trace.path):
        posts = calls("--call", "ibv_post_later", path)
        assert [pick(post, "args", "truncated") for post in posts] == [({"qp": "qp#1"}, True)] * 3


def test_new_classes_conventions_and_kinds_cost_only_themselves(trace, calls):
    new_class = len(trace.entries(editor.CLASS))
    trace.schema.insert(trace.schema.index(trace.entries(editor.CLASS)[-1]) + 1, [editor.CLASS, b"firmware"])
    trace.change_call("ibv_reg_mr", {editor.CALL_CLASS: new_class, editor.CALL_CONVENTION: UNKNOWN})
    trace.change_parameter("ibv_reg_mr", "length", {editor.MEMBER_KIND: UNKNOWN})
    call = calls("--call", "ibv_reg_mr", trace.save())[0]
    assert pick(call, "class", "ret", "error") == ("firmware", "mr#1", None)
    assert list(call["args"]) == ["pd", "addr", "access"]


def test_a_new_kind_of_object_has_the_name_that_the_trace_gives_it(trace, calls, rdmatrace):
    known = len(trace.entries(editor.OBJECT_KIND))
    trace.schema += [[editor.OBJECT_KIND, b"kind%d" % kind] for kind in range(known, 88)]
    kind_87_number_5 = 5 << 8 | 0xFF
    index = trace.call_index("ibv_alloc_pd")
    (chunk,) = [chunk for chunk in trace.chunks if chunk.kind == editor.CONTROL]
    (at,) = [at for at in chunk.record_offsets() if struct.unpack_from("<H", chunk.body, at + 4) == (index,)]
    struct.pack_into("<I", chunk.body, at + 12, kind_87_number_5)
    struct.pack_into("<q", chunk.body, at + 48, kind_87_number_5)
    assert calls("--call", "ibv_alloc_pd", trace.save())[0]["ret"] == "kind87#5"
    assert rdmatrace.counts(trace.path)["ibv_alloc_pd"] == 1


def test_new_records_and_chunks_are_skipped_and_never_pass_redaction(trace, calls, pack):
    before = calls(trace.path)
    for chunk in trace.chunks:
        if list(chunk.record_offsets()):
            chunk.body[:0] = struct.pack("<HBB", 12, 31, 0) + b"LATERREC"
    trace.chunks.append(editor.Chunk(trace.chunks[-1].content(trace.chunk_size)))
    trace.chunks[-1].kind, trace.chunks[-1].body = UNKNOWN, b"LATERCHUNK"
    assert calls(trace.save()) == before
    assert b"LATERCHUNK" in subprocess.check_output(["zstd", "-dc", pack(trace.path)])
    redacted = pack("--redact", trace.path)
    assert b"LATER" not in subprocess.check_output(["zstd", "-dc", redacted])
    assert (outline(calls(redacted)), posted_ids(calls(redacted))) == (outline(before), [1, 2, 3])


@pytest.mark.parametrize("privacy", [0, UNKNOWN], ids=["unstated", "new"])
def test_a_field_that_is_not_known_to_be_public_is_redacted(trace, calls, pack, privacy):
    trace.change_parameter("ibv_reg_mr", "length", {editor.MEMBER_PRIVACY: privacy})
    trace.change_parameter("ibv_open_device", "device", {editor.MEMBER_PRIVACY: privacy})
    opened, registered, *_ = calls("--call", "ibv_open_device,ibv_reg_mr", pack("--redact", trace.save()))
    assert (opened["args"], list(registered["args"])) == ({"device": "text1"}, ["pd", "addr", "access"])


def test_impossible_table_sizes_are_refused(trace, rdmatrace):
    trace.entries(editor.LAYOUT)[0][1] = editor.encode(enumerate([24, 100, 32, 320]))
    result = rdmatrace("show", trace.save())
    assert (result.status, "the size of a table's entries is impossible" in result.stderr) == (2, True)
