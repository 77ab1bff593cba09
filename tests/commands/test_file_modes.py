"""What holds keys or command lines is private to its owner."""

import stat

import pytest

ARGUMENT = "payroll-2031"


@pytest.fixture
def traces(standin):
    return standin.trace("host_traffic", "writes", 3, ARGUMENT).traces


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("umask", [0, 0o022, 0o277])
@pytest.mark.parametrize("command", ["report", "pack", "pack --brief", "export --format perfetto"])
def test_a_file_is_private_also_where_it_replaces_a_public_one(rdmatrace, traces, tmp_path, command, umask):
    new, old = tmp_path / "new", tmp_path / "old"
    old.write_text("earlier")
    old.chmod(0o666)
    for path in (new, old):
        assert rdmatrace(*command.split(), "-o", path, traces, umask=umask).status == 0
        assert mode(path) == 0o600


def test_tables_are_private_and_so_is_a_folder_that_is_made_for_them(rdmatrace, traces, tmp_path):
    new, old = tmp_path / "new", tmp_path / "old"
    old.mkdir()
    old.chmod(0o755)
    (old / "calls.csv").write_text("earlier")
    for folder, expected in ((new, 0o700), (old, 0o755)):
        assert rdmatrace("export", "--format", "csv", "-o", folder, traces, umask=0).status == 0
        assert (mode(folder), [mode(table) for table in folder.iterdir()]) == (expected, [0o600] * 4)
    assert ARGUMENT in (new / "processes.csv").read_text()


def test_metrics_are_public_and_hold_no_argument_or_key(rdmatrace, traces, tmp_path):
    path = tmp_path / "rdma.prom"
    assert rdmatrace("export", "--format", "prometheus", "-o", path, traces, umask=0o022).status == 0
    key = rdmatrace.show("--call", "ibv_reg_mr", traces)[0]["object"]["rkey"]
    text = path.read_text()
    assert (mode(path), 'command="host_traffic"' in text) == (0o644, True)
    assert [word for word in (ARGUMENT, f"{key:#x}", f" {key}\n") if word in text] == []
