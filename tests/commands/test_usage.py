"""The command line itself: help, mistakes, and the man pages that describe it."""

import re

import pytest

from harness.build import SOURCE


def test_every_command_and_option_is_in_the_manual(rdmatrace):
    commands = re.findall(r"^  (\w+) ", rdmatrace.text("--help"), re.M)
    assert {"run", "show", "pack"} <= set(commands)
    for command in commands:
        page = (SOURCE / f"man/rdmatrace-{command}.1").read_text().replace("\\-", "-")
        options = re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", rdmatrace.text(command, "--help"), re.M)
        if "recording-options" in page:
            page += (SOURCE / "man/rdmatrace-run.1").read_text().replace("\\-", "-")
        assert [option for option in options if option not in page] == ["--help"], command


@pytest.mark.parametrize(
    "args, message",
    [
        ("shwo", "there is no command shwo (did you mean show?); see `rdmatrace --help`"),
        ("show --fialed", "there is no option --fialed (did you mean --failed?); see `rdmatrace show --help`"),
        ("show --rank 7-4", "--rank 7-4: expected the lower rank first"),
        ("show --sysroot /dev/null", "--sysroot /dev/null: expected a folder"),
        ("list extra", "unexpected argument extra; see `rdmatrace list --help`"),
        ("run --size 1K true", "--size 1K: expected a size of 256K or more, or unlimited"),
        ("run -o /dev/null/x true", "cannot write to /dev/null/x: Not a directory"),
        ("env --format fish", "--format fish: expected shell, mpirun, systemd or container"),
        ("pack", "-o FILE is missing; see `rdmatrace pack --help`"),
    ],
)
def test_a_mistake_is_named_in_one_line(rdmatrace, args, message):
    result = rdmatrace(*args.split())
    assert (result.status, result.stdout, result.stderr) == (2, "", f"rdmatrace: {message}\n")


@pytest.mark.parametrize("time", ["soon", "1x", "1.2.3", "25:00", "2026-13-01", "12:00 tomorrow", ""])
def test_a_time_that_is_none_is_refused(rdmatrace, time):
    result = rdmatrace("show", "--since", time)
    assert (result.status, "expected seconds" in result.stderr) == (2, True)
