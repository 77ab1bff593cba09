"""What each injection rule means, and which are refused. tests/recorder/test_injection.py tries them on a real device."""

import pytest

from harness.viewer import completions


def inject(standin, rules, *scenario, **env):
    return standin.trace("host_error_paths", *scenario, env={"RDMATRACE_INJECT": rules, **env})


@pytest.mark.parametrize(
    "rules, scenario, expected",
    [
        ("ibv_reg_mr:error=ENOMEM", "registrations 3", "ENOMEM ENOMEM ENOMEM"),
        ("ibv_reg_mr:when=2..3:error=12", "registrations 4", "ok ENOMEM ENOMEM ok"),
        ("ibv_reg_mr:error=enomem:when=1..4+2", "registrations 5", "ENOMEM ok ENOMEM ok ok"),
        ("ibv_reg_mr:error=EINVAL:when=2; ibv_reg_mr:error=ENOMEM:when=2+;", "registrations 3", "ok EINVAL ENOMEM"),
        ("ibv_reg_mr_iova2:error=ENOMEM", "registrations 3", "ok ENOMEM ok"),
        ("ibv_reg_mr:error=ENOMEM:when=2", "registrations_in_child", "ok ENOMEM ok ENOMEM"),
        ("ibv_create_qp_ex:error=EINVAL", "wrappers", "ok EINVAL ok ok ok"),
        ("rdma_reg_write,ibv_query_port:error=EINVAL", "wrappers", "ok ok ok EINVAL EINVAL"),
        ("rdma_post_write:error=ENOMEM:when=3;rdma_post_read:error=EINVAL", "posts", "ok ok ENOMEM"),
        ("ibv_poll_cq:error=EIO:when=1", "statuses", "-5 0 0 0 0"),
        ("ibv_poll_cq:status=IBV_WC_WR_FLUSH_ERR:when=1;ibv_poll_cq:status=13:when=4", "statuses", "5 0 0 13"),
        ("ibv_next_poll:status=general_err:when=3", "batches", "1:0 2:0 3:21"),
    ],
)
def test_a_rule_applies_to_the_calls_that_it_names(standin, rules, scenario, expected):
    result = inject(standin, rules, *scenario.split())
    assert (result.status, result.stdout.strip()) == (0, expected)


def test_a_real_failure_in_the_same_batch_is_not_marked(standin, rdmatrace):
    result = inject(standin, "ibv_poll_cq:status=RETRY_EXC_ERR:when=2+", "statuses", STANDIN_STATUS="10:3")
    assert result.stdout == "0 12 10 5 "
    assert [wc.get("injected", False) for wc in completions(rdmatrace.show(result.traces))] == [
        False,
        True,
        False,
        False,
    ]


def test_the_log_marks_an_injected_failure(standin):
    result = inject(standin, "ibv_post_send:error=ENOMEM:when=2", "posts", RDMATRACE_LOG="stderr")
    assert "ibv_post_send on qp#1 failed: ENOMEM (Cannot allocate memory) [injected]" in result.stderr


@pytest.mark.parametrize("action", ["delay_enter=50000", "delay_exit=0.05s"])
def test_a_delay_is_in_microseconds_unless_it_has_a_unit(standin, action):
    result = inject(standin, f"ibv_create_comp_channel,ibv_post_send:{action}", "timed")
    assert all(50 <= int(ms) < 5000 for ms in result.stdout.split())


def test_a_process_that_makes_no_rdma_call_says_nothing(standin):
    assert standin.trace("/bin/true", env={"RDMATRACE_INJECT": "ibv_reg_mr:error=ENOMEM"}).stderr == ""


@pytest.mark.parametrize("command", [["run", "--", "echo", "started"], ["env"]], ids=["run", "env"])
@pytest.mark.parametrize(
    "rule, reason",
    [
        ("ibv_reg_rm:error=ENOMEM", 'there is no call "ibv_reg_rm"'),
        (":error=ENOMEM", 'there is no call ""'),
        ("@process:error=ENOMEM", "there is no call"),
        ("ibv_reg_mr", "it needs error="),
        ("ibv_reg_mr:when=2", "it needs error="),
        ("ibv_reg_mr:retval=1", 'not "retval=1"'),
        ("ibv_reg_mr:error=ENOMEMORY", 'not "ENOMEMORY"'),
        ("ibv_reg_mr:error=0", 'not "0"'),
        ("ibv_reg_mr:error=4096", 'not "4096"'),
        ("ibv_reg_mr:error=EIO:error=EIO", "error= is given twice"),
        ("ibv_reg_mr:error=EIO:when=0", "counting from 1"),
        ("ibv_reg_mr:error=EIO:when=2+0", "counting from 1"),
        ("ibv_reg_mr:error=EIO:when=3..2", "counting from 1"),
        ("ibv_reg_mr:error=EIO:when=99999999999999999999", "counting from 1"),
        ("ibv_reg_mr:delay_enter=5m", 'not "5m"'),
        ("ibv_reg_mr:status=RETRY_EXC_ERR", "brings no completion"),
        ("ibv_poll_cq:status=SUCCESS", "a failing completion status"),
        ("ibv_poll_cq:status=12:error=EIO", "a rule of its own"),
        ("ibv_start_poll:error=ENOENT", "means an empty CQ"),
        ("ibv_ack_cq_events:error=EIO", "no way to report an error"),
        ("ibv_wr_send:error=EIO", "name ibv_wr_complete"),
        ("ibv_wc_status_str:error=EIO", "is not traced"),
        ("ioctl:error=EIO", "is a system call"),
    ],
)
def test_a_bad_rule_is_refused_before_the_program_starts(rdmatrace, command, rule, reason):
    result = rdmatrace(command[0], "--inject", "ibv_alloc_pd:error=EIO", "--inject", rule, *command[1:])
    assert (result.status, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert f'"{rule}"' in line and reason in line


def test_a_rule_for_a_verb_that_is_not_caught_is_refused(rdmatrace):
    result = rdmatrace("run", "--record", "control", "--inject", "ibv_post_send:error=EIO", "true")
    assert result.status == 2 and "only control calls" in result.stderr


def test_with_a_bad_rule_the_bare_preload_warns_and_injects_nothing(standin):
    result = inject(standin, "ibv_reg_mr:error=ENOMEM;nonsense", "registrations", 1)
    assert result.stdout == "ok "
    (warning,) = result.warnings
    assert warning.startswith('rdmatrace: ignoring RDMATRACE_INJECT: bad injection rule "nonsense"')
