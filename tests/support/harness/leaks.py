"""Keeps a client's stack and heap full of the letter Z, and searches its traces for that."""

import subprocess

from .build import PLUGINS, PRELOAD, built

MARKER = PLUGINS / "libhost_marker.so"
MARKED = {"LD_PRELOAD": f"{MARKER}:{PRELOAD}", "MALLOC_PERTURB_": 255 - ord("Z")}
# Four bytes of it: as they are; as a varint of a trace, unsigned and signed; and as the viewer would print them.
FORMS = [b"ZZZZ", b"\xda\xb4\xe9\xd2", b"\xb4\xe9\xd2\xa5", b"5a5a5a5a", b"1515870810", b"6510615555426900570"]
PINGPONGS_MESSAGE = b"{{{{{{"


def assert_no_leak(rdmatrace, traces, tmp_path):
    built(MARKER)
    out = tmp_path / "made"
    out.mkdir()
    for name, options in {"plain": [], "brief": ["--brief"], "redacted": ["--redact"]}.items():
        rdmatrace.text("pack", *options, "-o", out / f"{name}.zst", traces)
        subprocess.run(["zstd", "--quiet", "--decompress", "--rm", out / f"{name}.zst"], check=True)
    for form in ("csv", "perfetto", "prometheus"):
        rdmatrace.text("export", "--format", form, "-o", out / form, traces)
    rdmatrace.text("report", "-o", out / "report.html", traces)
    (out / "calls.json").write_text(rdmatrace.text("show", "--json", traces))
    files = [path for folder in (traces, out) for path in folder.rglob("*") if path.is_file()]
    assert len(files) > 10
    contents = {path.name: path.read_bytes() for path in files}
    assert [(name, form) for name, text in contents.items() for form in [*FORMS, PINGPONGS_MESSAGE] if form in text] == []
