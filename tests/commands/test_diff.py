"""`rdmatrace diff`: what differs between two runs, and nothing that differs between any two."""

import json


def differences(rdmatrace, good, bad):
    return json.loads(rdmatrace.text("diff", "--json", good, bad))["differences"]


def test_two_like_runs_do_not_differ(standin, rdmatrace):
    assert differences(rdmatrace, *(standin.trace("host_traffic", "writes", 5).traces for _ in range(2))) == []


def test_a_failure_comes_before_a_setting_and_no_secret_is_kept(standin, rdmatrace):
    good = standin.trace("host_traffic", "writes", 5, env={"UCX_TLS": "rc_v"}).traces
    settings = {"UCX_TLS": "rc_x", "NCCL_API_TOKEN": "hunter2", "STANDIN_STATUS": "4:3"}
    bad = standin.trace("host_traffic", "writes", 5, env=settings)
    found = differences(rdmatrace, good, bad.traces)
    assert found[0]["kind"] == "failure"
    assert [each["name"] for each in found if each["kind"] == "setting"] == ["UCX_TLS"]
    assert b"hunter2" not in bad.trace_files[0].read_bytes()


def test_it_needs_two_runs(rdmatrace, tmp_path):
    result = rdmatrace("diff", tmp_path)
    assert (result.status, "give two runs" in result.stderr) == (2, True)
