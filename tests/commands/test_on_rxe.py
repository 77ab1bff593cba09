"""What the viewer makes of traces that only the real libraries give."""

import re

from harness.viewer import completions


def test_a_chain_longer_than_a_chunk_is_one_call(lab, rdmatrace):
    command = "ib_write_bw -d rxe0 -x 1 -F -s 64 -n 1000 -t 1000 -l 1000 -Q 1000 --use_old_post_send"
    _, client = lab.trace_pair(command, f"{command} 127.0.0.1")
    assert [len(call["args"]["wr"]) for call in rdmatrace.show("--call", "ibv_post_send", client.traces)] == [1000]


def test_rping_live_and_redacted(lab, rdmatrace, tmp_path):
    run = 'rdmatrace run -q -o "$TRACES"'
    server, client = lab.pair(f"{run} --live rping -s -a 192.0.2.1 -C 1", f"{run} rping -c -a 192.0.2.1 -C 1")
    waiting, resumed = [line for line in server.stderr.splitlines() if "rdma_get_cm_event(" in line][:2]
    assert re.search(r"\[tid \d+\] rdma_get_cm_event\(cm_channel#\d\) = \? <unfinished> at ", waiting)
    assert re.search(r"<resumed> rdma_get_cm_event\(.*RDMA_CM_EVENT_CONNECT_REQUEST", resumed)

    # Each end's peer comes from a call that librdmacm made for it.
    ends = {(wc["qp_num"], wc["peer_qp_num"]) for wc in completions(rdmatrace.show(client.traces))}
    assert len(ends) == 2 and ends == {(peer, own) for own, peer in ends}

    rdmatrace.text("pack", "--redact", "-o", tmp_path / "job.zst", client.traces)
    text = rdmatrace.text("show", tmp_path / "job.zst")
    assert set(re.findall(r"\b(?:\d+\.){3}\d+", text)) == {"0.0.0.0", "240.0.1.1"}
    assert "rping" not in text
    keys = re.findall(r"rkey=(\w+)", rdmatrace.text("show", "--call", "ibv_post_send", tmp_path / "job.zst"))
    assert keys and all(f"rkey={key}}} <" in text for key in keys)
