"""The simulated card itself, with no tracer: other tests rely on it to fail as a real card is known to."""

import pytest

from harness import process
from harness.build import PROGRAMS, built
from harness.mlx5 import ROCE

APIS = ["old", "new", "dv"]
RC_MLX5 = {"UCX_TLS": "rc_x", "UCX_RC_TIMEOUT": "20ms"}
SUCCESS = "success, vendor_err 0"
FLUSHED = "Work Request Flushed Error, vendor_err 0xf9"

on_both_link_layers = pytest.mark.parametrize("link", [{}, ROCE], ids=["infiniband", "roce"])


def completed(*completions):
    return "".join(f"wr_id {wr_id}: {outcome}\n" for wr_id, outcome in completions)


VERBS_CASES = {
    "ok": completed(*[(wr_id, SUCCESS) for wr_id in (101, 2, 103, 4, 105, 6, 8, 9)]),
    "small": completed((101, SUCCESS), (2, SUCCESS)),
    "reconnect": completed((1, SUCCESS), (2, SUCCESS), (3, SUCCESS)),
    "lkey": completed((1, "local protection error, vendor_err 0x52"), (2, FLUSHED), (3, FLUSHED)),
    "rkey": completed((1, "remote access error, vendor_err 0x88"), (2, FLUSHED), (3, FLUSHED)),
    "no-peer": completed((1, "transport retry counter exceeded, vendor_err 0x81"), (2, FLUSHED), (3, FLUSHED)),
    "rnr": completed((1, "RNR retry counter exceeded, vendor_err 0x87")),
    "short": completed((101, "local length error, vendor_err 0"), (2, "remote invalid request error, vendor_err 0x8a")),
    "recv-lkey": completed(
        (101, "local protection error, vendor_err 0x52"), (2, "remote operation error, vendor_err 0x89")
    ),
    "inline": "Cannot allocate memory\n",
    "overrun": "CQ error\n",
}


@pytest.mark.parametrize("link, name", [("", "InfiniBand"), ("1", "Ethernet")])
def test_the_wrapper_gives_a_command_a_card_and_removes_it(tmp_path, link, name):
    result = process.run([built(PROGRAMS / "with-mlx5"), "ibv_devinfo"], {"FAKE_MLX5_ROCE": link, "TMPDIR": tmp_path})
    assert result.status == 0, result.stderr
    assert {"mlx5_0", "PORT_ACTIVE", name} <= set(result.stdout.split())
    assert list(tmp_path.iterdir()) == []


@on_both_link_layers
@pytest.mark.parametrize("case", VERBS_CASES)
def test_a_verbs_case_completes_alike_on_every_api(mlx5, link, case):
    results = {api: mlx5.run("verbs_cases", case, api, env=link).behaviour for api in APIS}
    assert results == dict.fromkeys(APIS, (0, VERBS_CASES[case], []))


@on_both_link_layers
@pytest.mark.parametrize(
    "case, status, last_line",
    [
        ("ok", 0, "received 48 bytes"),
        ("bad-create", 1, "opcode 0x0500: Remote I/O error, status 0x5, syndrome 0xfa0500"),
        ("bad-modify", 1, "opcode 0x0503: Remote I/O error, status 0x3, syndrome 0xfa0503"),
        ("no-peer", 1, "syndrome 0x15, vendor syndrome 0x81"),
    ],
)
def test_a_devx_case(mlx5, link, case, status, last_line):
    result = mlx5.run("devx_cases", case, env=link)
    assert (result.status, result.stdout.splitlines()[-1]) == (status, last_line)


@on_both_link_layers
@pytest.mark.parametrize("kind", ["rc", "uc", "ud", "srq"])
def test_a_pingpong_runs_on_completion_events(mlx5, link, kind):
    server, client = mlx5.pair(f"/usr/bin/ibv_{kind}_pingpong", "-g", 0, "-n", 20, "-e", env=link)
    assert (server.status, client.status) == (0, 0), server.output + client.output
    assert "20 iters in" in client.stdout


@on_both_link_layers
def test_ucx_drives_the_queues_itself(mlx5, link):
    result = mlx5.run("ucp_cases", "ok", env=RC_MLX5 | link)
    assert (result.status, result.stdout) == (0, "20 messages sent\n"), result.stderr


@pytest.mark.parametrize(
    "case, env, prints",
    [
        ("killed", {}, "synd 0x15 vend 0x81"),
        ("handled", {}, "handler: Endpoint timeout"),
        ("ok", {"FAKE_MLX5_FAIL": "500:3:1234"}, "syndrome 1234"),
    ],
)
def test_ucx_reports_a_failure_of_the_card(mlx5, case, env, prints):
    result = mlx5.run("ucp_cases", case, env=RC_MLX5 | env)
    assert result.status != 0 and prints in result.output, result.output


def test_two_processes_of_an_ordinary_user_share_the_card_under_yama(lab):
    """Debian's kernel has Yama, which this machine's may lack. The guest's own device goes unused."""
    result = lab.run(
        f"""
        scope=/proc/sys/kernel/yama/ptrace_scope
        before=$(cat $scope) && trap 'echo $before >$scope' EXIT && echo 1 >$scope || exit
        mkdir bin lib && cp {built(PROGRAMS / "with-mlx5")} bin && cp {PROGRAMS}/../lib/libfake_mlx5.so lib
        setpriv --reuid=nobody --regid=nogroup --clear-groups env TMPDIR=$WORK bin/with-mlx5 bash -c '
            ibv_rc_pingpong -d mlx5_0 -n 5 -e &
            until ss -Hltn "sport = 18515" | grep -q .; do sleep 0.1; done
            ibv_rc_pingpong -d mlx5_0 -n 5 -e 127.0.0.1 && wait $!'
        """
    )
    assert (result.status, result.stdout.count("5 iters in")) == (0, 2), result.output
