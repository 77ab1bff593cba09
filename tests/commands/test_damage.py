"""Whatever bytes of a trace are changed, each command ends in order."""

import json
import random

import pytest

COMMANDS = [["show", "--stacks"], ["pack", "-o", "/dev/null"], ["pack", "--redact", "-o", "/dev/null"]]
COMMANDS += [["export", "--format", "perfetto", "-o", "/dev/null"], ["export", "--format", "csv", "-o", "tables"]]


@pytest.mark.parametrize("host", [("host_traffic", "chain"), ("host_traffic", "extended", 5), ("host_quirks", "cm_qp")])
def test_changed_bytes_never_crash_a_command(standin, rdmatrace, tmp_path, host):
    (trace,) = standin.trace(*host, env={"RDMATRACE_SIZE": "256K"}).trace_files
    original = trace.read_bytes()
    records = [at for at in range(original.index(b"CHNK"), len(original)) if original[at]]
    chance = random.Random(1)
    for _ in range(20):
        changed = bytearray(original)
        for at in chance.sample(records, 12) + [chance.randrange(12, 624)]:
            changed[at] = chance.choice([0, 255, chance.randrange(256)])
        trace.write_bytes(changed)
        for command in COMMANDS:
            assert rdmatrace(*command, trace, cwd=tmp_path).status in (0, 2), command
        result = rdmatrace("show", "--json", trace)
        assert result.status in (0, 2)
        assert all("call" in json.loads(line) for line in result.stdout.splitlines())
