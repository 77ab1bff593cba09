"""The kernel's log in `run` and `pack`: from files in the format of /dev/kmsg, and from the real one in the lab."""

import time

import pytest

from harness.build import PROGRAMS, VIEWER, built
from harness.trace_writer import EPOCH_NS

FAILS = {"STANDIN_STATUS": "21"}
DRIVER = "mlx5_core 0000:03:00.0: poll_health:1082: Fatal error 1 detected"


def write_log(path, *lines):
    """Each line is (seconds from now, text) or (seconds from now, text, priority)."""
    now = time.clock_gettime(time.CLOCK_MONOTONIC_RAW)
    records = [f"{(*rest, 3)[0]},7,{int((now + delay) * 1e6)},-;{text}\n DEVICE=+pci\n" for delay, text, *rest in lines]
    path.write_text("".join(records))
    return path


@pytest.fixture
def log(tmp_path):
    others = [(-20, "mlx5_core 0000:03:00.0: Link up"), (0, "usb 1-1: new device"), (0, "mlx5 says a program", 14)]
    return write_log(tmp_path / "kmsg", *others, (0, DRIVER + " \x1b[2J"))


def logged(rdmatrace, path):
    evidence = "\n".join(finding["evidence"] for finding in rdmatrace.findings(path))
    return [line.partition(": ")[2] for line in evidence.replace("; ", "\n").splitlines() if "the kernel of" in line]


def run(standin, rdmatrace, traces, log, env):
    program = built(PROGRAMS / "host_ring")
    return rdmatrace("run", "-o", traces, "--kernel-log", log, program, 0, 1, 1, 3, env=standin.env(**env))


def test_run_attaches_the_drivers_lines_and_redaction_drops_them(standin, rdmatrace, tmp_path, log):
    result = run(standin, rdmatrace, tmp_path / "traces", log, FAILS)
    assert DRIVER in " ".join(result.stderr.split()) and "\x1b" not in result.stderr
    (line,) = logged(rdmatrace, tmp_path / "traces")
    assert line.startswith(DRIVER)
    for name, options, expected in [("plain", [], [line]), ("redacted", ["--redact"], [])]:
        rdmatrace.text("pack", *options, "--kernel-log", log, "-o", tmp_path / name, tmp_path / "traces")
        assert logged(rdmatrace, tmp_path / name) == expected
        assert rdmatrace("diagnose", tmp_path / name).stderr == ""


def test_a_healthy_run_gets_none(standin, rdmatrace, tmp_path, log):
    assert run(standin, rdmatrace, tmp_path / "traces", log, {}).status == 0
    (trace,) = (tmp_path / "traces").iterdir()
    assert b"poll_health" not in trace.read_bytes()


def test_the_preload_does_not_read_it_and_pack_does(standin, rdmatrace, tmp_path, log):
    result = standin.trace("host_ring", 0, 1, 1, 3, env=FAILS | {"RDMATRACE_KERNEL_LOG": log})
    assert (result.warnings, logged(rdmatrace, result.traces)) == ([], [])
    assert rdmatrace("pack", "-o", tmp_path / "pack", result.traces, env={"RDMATRACE_KERNEL_LOG": log}).status == 0
    assert len(logged(rdmatrace, tmp_path / "pack")) == 1


def test_a_trace_from_another_machine_gets_none(job, rdmatrace, tmp_path):
    job.process().exit(1)
    log = write_log(tmp_path / "kmsg", (EPOCH_NS / 1e9 - time.time(), DRIVER))
    rdmatrace.text("pack", "--kernel-log", log, "-o", tmp_path / "pack", job.write())
    assert logged(rdmatrace, tmp_path / "pack") == []


def test_a_flood_or_garbage_does_no_harm(standin, rdmatrace, tmp_path):
    log = write_log(tmp_path / "kmsg", *((0, f"mlx5_0: {number} " + "x" * 900) for number in range(3000)))
    log.write_bytes(b"\0\xff,,;\n3,1,99999999999999999999,-;mlx5\n3,1\n" + log.read_bytes())
    run(standin, rdmatrace, tmp_path / "traces", log, FAILS | {"RDMATRACE_SIZE": "256K"})
    assert len(logged(rdmatrace, tmp_path / "traces")) == 4


def test_a_log_that_was_named_and_is_missing_is_reported(standin, rdmatrace, tmp_path):
    result = run(standin, rdmatrace, tmp_path / "traces", tmp_path / "missing", FAILS)
    assert "cannot read the kernel's log" in result.stderr and "error[unexplained]" in result.stderr


def test_the_real_log_of_soft_roce(rdmatrace, lab):
    """The driver logs a device that is added, here while the program runs."""
    script = "ip link add spare type dummy && rdma link add rxe_spare type rxe netdev spare; host_providers dmabuf"
    try:
        result = lab.run(f"{built(VIEWER)} run -q -o $TRACES --kernel-log on -- bash -c '{script}'")
    finally:
        lab.run("rdma link delete rxe_spare; ip link delete spare")
    assert any("rxe_spare" in line for line in logged(rdmatrace, result.traces)), result


def test_lines_on_other_qps_and_routine_ones_from_before_the_run_are_no_evidence(standin, rdmatrace, tmp_path):
    earlier = ["infiniband rxe0: set active", "rxe0: qp#25 make_send_cqe: non-flush error status = 10", DRIVER]
    log = write_log(tmp_path / "kmsg", *((-1, line) for line in earlier), (1, "rxe0: qp#777777 non-flush error"))
    run(standin, rdmatrace, tmp_path / "traces", log, FAILS)
    assert logged(rdmatrace, tmp_path / "traces") == [DRIVER]
