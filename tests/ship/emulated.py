"""A pytest plugin for `./dev aarch64`, which leaves out the tests that cannot run under qemu-user."""

import pytest

BEYOND_QEMU = {}


def pytest_collection_modifyitems(items):
    for item in items:
        reason = "the lab is an x86-64 machine" if "lab" in item.fixturenames else None
        for why, tests in BEYOND_QEMU.items():
            if any(test in item.nodeid for test in tests):
                reason = why
        if reason:
            item.add_marker(pytest.mark.skip(reason=reason))
