"""A trace or a pack that was compressed or archived for the journey is told to be unpacked."""

import bz2
import gzip
import lzma
import shutil
import subprocess

import pytest

COMPRESSORS = {
    "gz": (gzip.compress, "compressed with gzip; unpack it first, with `gunzip`"),
    "xz": (lzma.compress, "compressed with xz; unpack it first, with `unxz`"),
    "bz2": (bz2.compress, "compressed with bzip2; unpack it first, with `bunzip2`"),
    "zst": (
        lambda content: subprocess.check_output(["zstd"], input=content),
        "compressed with zstd; unpack it first, with `unzstd`",
    ),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_compressed_trace_or_pack_names_its_command(rdmatrace, writes, tmp_path, suffix):
    compress, advice = COMPRESSORS[suffix]
    rdmatrace.text("pack", "-o", tmp_path / "job.zst", writes)
    for original in writes, tmp_path / "job.zst":
        path = tmp_path / f"{original.name}.{suffix}"
        path.write_bytes(compress(original.read_bytes()))
        result = rdmatrace("diagnose", path)
        assert (result.status, result.stderr) == (2, f"rdmatrace: {path}: it is {advice}\n")


@pytest.mark.parametrize(
    "kind, name, command", [("tar", "a.tar", "tar -xf"), ("gztar", "a.tgz", "tar -xf"), ("zip", "a.zip", "unzip")]
)
def test_an_archive_in_a_folder_is_named_before_other_files(rdmatrace, writes, tmp_path, kind, name, command):
    folder = tmp_path / "sent"
    folder.mkdir()
    (folder / "README").write_text("the traces of Monday")
    shutil.move(shutil.make_archive(tmp_path / "archive", kind, writes.parent), folder / name)
    result = rdmatrace("show", folder)
    assert (result.status, f"{name}: it is" in result.stderr, f"with `{command}`" in result.stderr) == (2, True, True)

    shutil.copy(writes, folder)
    result = rdmatrace("show", folder)
    assert (result.status, f"unpack it first, with `{command}`; skipped" in result.warnings[0]) == (0, True)
