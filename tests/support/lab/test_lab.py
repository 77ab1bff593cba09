"""The lab itself, untraced: when these fail, the other lab tests prove nothing."""

import pytest


def test_the_guest_has_a_soft_roce_device(lab):
    result = lab.run("ibv_devinfo -d rxe0")
    assert result.status == 0
    assert "PORT_ACTIVE" in result.stdout


def test_status_streams_and_traces_come_back(lab):
    result = lab.run('echo out; echo "$WORD" >&2; echo kept >"$TRACES/file"; kill -TERM $$', env={"WORD": "err"})
    assert (result.status, result.stdout, result.stderr) == (143, "out\n", "err\n")
    assert (result.traces / "file").read_text() == "kept\n"


def test_a_client_starts_after_its_server_listens(lab):
    server, client = lab.pair("sleep 0.5; rping -s -a 192.0.2.1 -C 1", "rping -c -a 192.0.2.1 -C 1")
    assert (server.status, client.status) == (0, 0)


def test_a_command_that_hangs_fails_its_test_alone(lab):
    with pytest.raises(AssertionError, match="ran for over 0.2 s"):
        lab.run("sleep 100", timeout=0.2)
    assert lab.run("echo alive").stdout == "alive\n"
