"""Times, durations and lists as people type them, or copy them from other tools."""

import json

import pytest

from harness.viewer import posted_ids

EAST = {"TZ": "XXX-3"}  # Three hours ahead of UTC.


@pytest.fixture
def traces(job):
    """Four ranks that start at 2030-03-17 17:46:40 UTC. Rank 0 posts wr_id N at N minutes, for N from 1 to 9."""
    sender, _ = job.connect(*job.ranks(4)[:2])
    for minute in range(1, 10):
        job.wait(60)
        sender.send("IBV_WR_RDMA_WRITE", wr_id=minute)
        sender.complete_send()
    job.wait(30)
    return job.write()


def posted(rdmatrace, *args):
    result = rdmatrace("show", "--json", *args, env=EAST)
    assert result.status == 0, result.stderr
    return posted_ids(map(json.loads, result.stdout.splitlines()))


def test_every_spelling_of_a_moment_selects_the_same_calls(rdmatrace, traces):
    spellings = ["450", " 450 ", "7.5m", "7min 30sec", "7 Minutes 30 seconds", "450000 msec", "450000000µs"]
    spellings += ["1900000450", "@1900000450", "1900000450.25", "[1900000450.250000]"]
    spellings += ["1900000450000", "@1900000450000", "1900000450000000", "1900000450000000000"]
    spellings += ["2030-03-17 20:54:10", "2030/03/17 20:54:10", "2030-03-17 20:54:10,250", "20:54"]
    spellings += [f"2030-03-17T17:54:10{zone}" for zone in ("Z", "+00:00", ".5+0000", " UTC")]
    spellings += ["2030-03-17T23:24:10+05:30", "2030-03-17 12:54:10 -0500", "2030-03-18T02:54+09", "02:54:10+09:00"]
    assert {text: posted(rdmatrace, "--since", text, traces) for text in spellings} == dict.fromkeys(spellings, [8, 9])
    assert posted(rdmatrace, "--until", "1900000150", traces) == [1, 2]


def test_every_spelling_of_a_duration_selects_the_same_calls(rdmatrace, traces):
    spellings = ["120", "120sec", "120 secs", "2 min", "2mins", "2M", "00:02:00", "0:02:00.5", "0-00:02:00", "0.03hr"]
    assert {text: posted(rdmatrace, "--last", text, traces) for text in spellings} == dict.fromkeys(spellings, [8, 9])


@pytest.mark.parametrize(
    "option, text, cause",
    [
        ("--last", "05:00", "hours or minutes"),
        ("--last", "5 moons", "expected a duration"),
        ("--since", "5 min ago", "use --last"),
        ("--since", "2030-02-30", "expected seconds"),
        ("--since", "17-03-30", "expected seconds"),
        ("--since", "20:54 CEST", "expected seconds"),
        ("--rank", "", "expected ranks"),
        ("--rank", "[0-2", "expected ranks"),
    ],
)
def test_what_could_be_misread_is_refused(rdmatrace, option, text, cause):
    result = rdmatrace("show", option, text)
    assert (result.status, cause in result.stderr) == (2, True)


def test_every_spelling_of_a_list_selects_the_same_ranks(rdmatrace, traces):
    spellings = ["0,2,3", "0, 2, 3", "0 2 3", "0\n2\n3\n", "[0,2-3]", "[0, 2, 3]", "0, 2-3,"]
    ranks = {text: {call["rank"] for call in rdmatrace.show("--rank", text, traces)} for text in spellings}
    assert ranks == dict.fromkeys(spellings, {0, 2, 3})
    assert {call["rank"] for call in rdmatrace.show("--rank", "[0-2]", traces)} == {0, 1, 2}


@pytest.mark.parametrize("command", ["diagnose", "summary", "show", "report -o -", "export --format perfetto -o -"])
def test_a_window_outside_the_traces_is_refused_with_their_span(rdmatrace, traces, command):
    for window in ("--since 1h", "--since 19000004500", "--until 2030-03-17", "--until 1800000000 --last 5m"):
        result = rdmatrace(*command.split(), *window.split(), traces, env=EAST)
        assert (result.status, result.stdout) == (2, ""), window
        assert "span 9 min 30 s, from 2030-03-17 20:46:40.0" in result.stderr
        assert "to 2030-03-17 20:56:10.0" in result.stderr


def test_a_window_between_two_processes_is_refused(rdmatrace, job):
    job.process().exit()
    job.wait(100)
    job.process().exit()
    result = rdmatrace("diagnose", "--since", 40, "--until", 50, job.write())
    assert (result.status, "no traced process ran" in result.stderr) == (2, True)


def test_a_process_with_no_recorded_end_ran_until_its_last_call(rdmatrace, job):
    process = job.process()
    job.wait(100)
    process.register()
    process.vanish()
    assert [call["call"] for call in rdmatrace.show("--since", 99, job.write())] == ["ibv_reg_mr"]
    assert rdmatrace("show", "--since", 101, job.write()).status == 2
