"""A pytest plugin for `./dev aarch64`, which leaves out the tests that cannot run under qemu-user."""

import pytest

BEYOND_QEMU = {
    "it starts one program from another, which needs a binfmt handler, or preloads into an x86-64 one": [
        "commands/test_run.py",
        "test_children_that_make_no_rdma_call_leave_nothing",
        "test_exec_ends_one_trace_and_starts_another",
        "test_a_process_that_makes_no_rdma_call",
    ],
    "QEMU 7.2 aborts when a process queues its own fault to itself again": [
        "test_a_segfault_still_kills_and_its_address_is_recorded",
        "test_the_hosts_own_handling_of_signals_is_kept[chaining_handler",
    ],
    "QEMU writes a file of its own to emulate /proc/self/maps": ["test_a_file_size_limit_raises_no_signal[later-4096]"],
    "it takes too long when emulated": ["test_churn_grows_neither_disk_nor_memory"],
}


def pytest_collection_modifyitems(items):
    for item in items:
        reason = "the lab is an x86-64 machine" if "lab" in item.fixturenames else None
        if "mlx5" in item.fixturenames:
            reason = "the simulated card needs process_vm_readv, which QEMU lacks"
        for why, tests in BEYOND_QEMU.items():
            if any(test in item.nodeid for test in tests):
                reason = why
        if reason:
            item.add_marker(pytest.mark.skip(reason=reason))
