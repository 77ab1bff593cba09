"""Settings as people type them, both as variables and as options of `rdmatrace run`."""

import pytest

from harness.build import PROGRAMS, VIEWER

ONE_FAILURE = ("host_long_run", "failing_registrations", 0)
LOGGED = "ibv_dealloc_pd on pd#1 failed: EBUSY"


@pytest.fixture
def cwd(tmp_path):
    (tmp_path / "cwd").mkdir()
    return tmp_path / "cwd"


@pytest.fixture(params=["variable", "option"])
def with_setting(request, standin, tmp_path, cwd):
    """Runs a host with one setting, in an empty folder and with a home of its own."""

    def run(name, value, host=ONE_FAILURE):
        env = {"HOME": tmp_path / "user"}
        if request.param == "variable":
            return standin.trace(*host, env=env | {f"RDMATRACE_{name}": value}, cwd=cwd)
        traces = standin.new_folder()
        options = ["-q", "-o", traces, f"--{name.lower()}={value}"]
        result = standin.run(VIEWER, "run", *options, "--", PROGRAMS / host[0], *host[1:], env=env, cwd=cwd)
        result.traces = traces
        return result

    return run


@pytest.mark.parametrize(
    "value, stream",
    [(value, "stderr") for value in ("/dev/stderr", "STDERR", "1", "on", "/proc/self/fd/2", '"stderr"')]
    + [(value, "stdout") for value in ("/dev/stdout", "stdout")]
    + [(value, None) for value in ("off", "0", "None", "/dev/null")],
)
def test_the_log_goes_where_it_was_meant_to(with_setting, cwd, value, stream):
    result = with_setting("LOG", value)
    assert result.status == 0
    assert {name for name in ("stdout", "stderr") if getattr(result, name)} == ({stream} if stream else set())
    assert (LOGGED in result.output) == bool(stream)
    assert list(cwd.iterdir()) == []


@pytest.mark.parametrize(
    "name, value, cause",
    [
        ("LOG", "debug", "there are no levels"),
        ("LOG", "2", "there are no levels"),
        ("DIR", "$HOME/x", "$NAME and ~user are not expanded"),
        ("DIR", "~root/x", "$NAME and ~user are not expanded"),
    ],
)
def test_an_ambiguous_value_makes_no_file_and_gets_its_cause(with_setting, cwd, name, value, cause):
    assert cause in with_setting(name, value).stderr
    assert list(cwd.iterdir()) == []


def test_a_tilde_is_the_home_folder(with_setting, tmp_path, cwd):
    assert with_setting("DIR", "~/x").stderr == ""
    assert with_setting("LOG", "~/log").stderr == ""
    assert len(list(tmp_path.glob("user/x/*.rdmatrace"))) == 1
    assert LOGGED in (tmp_path / "user/log").read_text()
    assert list(cwd.iterdir()) == []


def test_a_size_as_kubernetes_spells_it(with_setting):
    result = with_setting("SIZE", "8Mi", host=("host_traffic", "writes", 100_000))
    assert (result.stderr, result.trace_files[0].stat().st_size) == ("", 8 << 20)


def test_an_unlimited_trace_cannot_be_reserved(standin):
    result = standin.trace(*ONE_FAILURE, env={"RDMATRACE_RESERVE": 1, "RDMATRACE_SIZE": "unlimited"})
    assert "RDMATRACE_RESERVE needs a size" in result.stderr
    assert result.trace_files[0].stat().st_size == 64 << 20


def test_one_warning_does_not_silence_the_next(standin, tmp_path):
    traces = tmp_path / "doomed"
    result = standin.trace("host_lifecycle", "delete_folder", traces, traces=traces, env={"RDMATRACE_STACKS": "n"})
    first, second = result.warnings
    assert "RDMATRACE_STACKS=n" in first
    assert "cannot grow" in second


def test_the_settings_of_rdma_libraries_are_recorded_and_secrets_are_not(standin):
    kept = {f"UCX_SETTING_{number}": "v" * 100 for number in range(100)} | {"NCCL_IB_PKEY": "3", "OMPI_MCA_pml": "ucx"}
    secrets = {
        "FI_AUTH_KEY": "hidden-1",
        "NCCL_PROFILER_URL": "https://me:hidden-2@example.org",
        "OMPI_MCA_orte_precondition_transports": "hidden-3",
        "OMPI_MCA_mca_base_env_list": "A=hidden-4",
        "NCCL_PLUGIN_ARGS": "Token=hidden-5",
        "EDITOR": "hidden-6",
    }
    content = standin.trace("host_traffic", "writes", 1, env=kept | secrets).trace_files[0].read_bytes()
    assert [name for name, value in kept.items() if f"{name}={value}".encode() not in content] == []
    assert b"hidden-" not in content


@pytest.mark.parametrize(
    "given, recorded",
    [
        ("--password=hunter2 -n 3", "--password=*** -n 3"),
        ("--api-key hunter2 --size 3", "--api-key *** --size 3"),
        ("--s3-secret hunter2 --oauth2-token=hunter2", "--s3-secret *** --oauth2-token=***"),
        ("-auth -password hunter2", "-auth *** ***"),
        ("--no-auth --size 3", "--no-auth --size 3"),
        ("--requirepass hunter2", "--requirepass ***"),
        ("HF_TOKEN=hunter2 train.py", "HF_TOKEN=*** train.py"),
        ("redis://me:hunter2@db/0 --url=https://me:hunter2@db", "*** --url=***"),
        ('--config {"secret":"hunter2"}', "--config ***"),
        ("--pkey 3 --rkey_size=4", "--pkey 3 --rkey_size=4"),
    ],
)
def test_secrets_in_arguments_are_not_recorded(standin, rdmatrace, given, recorded):
    result = standin.trace("host_traffic", "writes", 1, 0, *given.split())
    assert b"hunter2" not in result.trace_files[0].read_bytes()
    assert rdmatrace.summary(result.traces)["processes"][0]["argv"][4:] == recorded.split()
