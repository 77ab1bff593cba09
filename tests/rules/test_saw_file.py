"""`diagnose --saw-file` takes a whole log, as it was saved."""

import gzip
import html
import json

import pytest

from harness import nccl
from harness.viewer import pick

# Of the kept traces in which rank 2 is killed, and rank 3 then runs out of retries.
LOG = """\
node0:27128:27128 [0] NCCL INFO NET/IB : Using [0]mlx5_0:1/IB
step 3: loss 0.25, error rate 0.01
node0:27131:27131 [0] NCCL WARN NET/IB: Got completion from peer with status=12 opcode=1 vendor err 129
node0:27128:27128 [0] NCCL WARN Connection closed by remote peer
node0:27129:27129 [0] NCCL WARN Connection closed by remote peer
srun: error: node0: task 2: Killed
"""
# Each answer's line, count, value and is_cause.
ANSWERS = [(6, 1, "SIGKILL", True), (3, 1, "IBV_WC_RETRY_EXC_ERR", False), (4, 2, "", False)]


@pytest.fixture(scope="module")
def traces(tmp_path_factory):
    return nccl.kept_traces("kill", tmp_path_factory.mktemp("kill"))


@pytest.fixture
def log(tmp_path):
    return tmp_path / "job.log"


def outline(diagnosis):
    return [pick(answer, "line", "count", "value", "is_cause") for answer in diagnosis["saw_file"]["answers"]]


def each_line(form):
    return "".join(form.format(line) + "\n" for line in LOG.splitlines())


def each_record(wrap):
    return "".join(json.dumps(wrap(line)) + "\n" for line in LOG.splitlines())


def coloured(escape):
    return each_line(f"{escape}[1;31m{{}}{escape}[0m")


SAVED = {
    "plain": LOG,
    "crlf": LOG.replace("\n", "\r\n"),
    "bom": "\ufeff" + LOG,
    "no-last-newline": LOG.rstrip(),
    "colours": each_line("\x1b[1;31m{}\x1b[0m\x1b[K"),
    "time-stamps": each_line("2031-04-02T03:14:07.123Z {}"),
    "nuls": each_line("\0" * 5000 + "{}"),
    "progress-bar": each_line(" 10%|#\r 20%|##\r{}"),
    "long-lines": each_line("x " * 20_000 + "{}"),
    "docker": each_record(lambda line: {"log": f"\x1b[31m{line}\x1b[0m\r\n", "stream": "stderr", "time": "2031"}),
    "journal": each_record(lambda line: {"_PID": "1", "MESSAGE": list(f"\x1b[31m{line}".encode()), "PRIORITY": "3"}),
    "json-in-json": each_record(lambda line: {"log": json.dumps({"level": "error", "msg": line, "step": 3}) + "\n"}),
    "rsyslog": coloured("#033").replace("\n", "#015\n"),
    "cat-v": coloured("^[").replace("\n", "^M\n"),
    "less": coloured("ESC"),
    "octal": coloured("\\033"),
    "hex": coloured("\\x1b"),
    "json-escapes": coloured("\\u001b").replace("\n", "\\n\n"),
    "replaced-escapes": coloured("\ufffd"),
    "lost-escapes": coloured(""),
    "html": each_line('<tr><td><span class="red">{}</span></td></tr>'),
    "html-entities": each_line("&#27;[31m{}<br/>").replace(" ", "&nbsp;").replace(":", "&#x3a;"),
}


@pytest.mark.parametrize("form", SAVED)
def test_the_root_causes_line_comes_first_however_the_log_was_saved(rdmatrace, traces, log, form):
    log.write_bytes(SAVED[form].encode())
    diagnosis = rdmatrace.diagnose("--saw-file", log, traces)
    assert (outline(diagnosis), diagnosis["saw_file"]["lines"]) == (ANSWERS, 6)
    assert diagnosis["saw_file"]["answers"][0]["text"].endswith("task 2: Killed")


def test_standard_input(rdmatrace, traces, log):
    log.write_text(LOG)
    with log.open() as stdin:
        result = rdmatrace("diagnose", "--json", "--saw-file", "-", traces, stdin=stdin)
    assert outline(json.loads(result.stdout)) == ANSWERS


@pytest.mark.parametrize("prefix", ["3: ", "[1,3]<stderr>:", "[rank3]: "])
def test_a_launchers_prefix_gives_the_rank(rdmatrace, traces, log, prefix):
    log.write_text(prefix + "ncclRemoteError\n")
    (answer,) = rdmatrace.diagnose("--saw-file", log, traces)["saw_file"]["answers"]
    assert answer["process"]["rank"] == 3


@pytest.mark.parametrize(
    "line",
    [
        html.escape("[1,3]<stderr>:ncclRemoteError"),
        json.dumps({"log": "3: ncclRemoteError\n"}),
        "3: " + json.dumps({"message": "ncclRemoteError"}),
        json.dumps({"msg": "step 7", "error": "ncclRemoteError", "rank": 3}),
        json.dumps({"what": "ncclRemoteError", "rank": 3}),
    ],
)
def test_the_rank_outlives_the_wrapping_of_a_line(rdmatrace, traces, line):
    saw = rdmatrace.diagnose("--saw", line, traces)["saw"]
    assert (saw["found"], saw["process"]["rank"]) == (True, 3)


def test_lines_that_were_joined_into_one_are_each_answered(rdmatrace, traces, log):
    for joined in (json.dumps({"log": LOG}), repr(LOG.encode()), LOG.replace("\n", "#012"), LOG.replace("\n", "<br>")):
        log.write_text(joined)
        assert outline(rdmatrace.diagnose("--saw-file", log, traces)) == [(1, *answer[1:]) for answer in ANSWERS]


def test_what_only_looks_like_wrapping_stays(rdmatrace, traces, log):
    line = 'ncclRemoteError [10ms] in vector<int> a<b && qp#042 ESCAPE \\x {"log": "cut' + "[" * 200 + "}"
    log.write_text(line)
    assert rdmatrace.diagnose("--saw-file", log, traces)["saw_file"]["answers"][0]["text"] == line


def test_a_line_that_is_repeated_is_answered_once(rdmatrace, traces, log):
    log.write_text("".join(f"[{step}] ncclRemoteError at 0x{step:x}\n" for step in range(3000)) + LOG)
    text = rdmatrace.text("diagnose", "--saw-file", log, traces, statuses=(1,))
    labels = [line.partition(":")[0] for line in text.splitlines() if line.startswith("line ")]
    assert labels == ["line 3006", "line 3003", "line 1 (and 2999 like it)", "line 3004 (and 1 like it)"]


def test_a_log_with_no_error_says_so_and_the_verdict_follows(rdmatrace, traces, log):
    log.write_text("step 1\nstep 2\n")
    text = rdmatrace.text("diagnose", "--saw-file", log, traces, statuses=(1,))
    assert "2 lines, and no error message" in text and "error[peer-gone]" in text


def test_a_logs_text_stays_text(rdmatrace, traces, log):
    log.write_bytes(b"\x1b]0;title\x07\x1b[2J caf\xe9 \xc2\x9b \xe2\x80\xae \x08 \"ncclRemoteError\"\n")
    expected = r'caf\xe9 \xc2\x9b \xe2\x80\xae   "ncclRemoteError"'
    assert rdmatrace.diagnose("--saw-file", log, traces)["saw_file"]["answers"][0]["text"] == expected
    assert f"line 1: {expected}\n" in rdmatrace.text("diagnose", "--saw-file", log, traces, statuses=(1,))


def grow_past_the_limit(log):
    with log.open("wb") as sparse:
        sparse.truncate((1 << 30) + 1)


REFUSED = {
    "No such file": lambda log: None,
    "a folder": lambda log: log.mkdir(),
    "gunzip": lambda log: log.write_bytes(gzip.compress(LOG.encode())),
    "UTF-16": lambda log: log.write_text(LOG, encoding="utf-16"),
    "limit of 1 GiB": grow_past_the_limit,
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_is_refused_with_the_cause(rdmatrace, traces, log, cause):
    REFUSED[cause](log)
    result = rdmatrace("diagnose", "--saw-file", log, traces)
    assert (result.status, result.stdout) == (2, "")
    assert cause in result.stderr and str(log) in result.stderr
