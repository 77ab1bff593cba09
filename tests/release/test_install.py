"""What `cmake --install` gives works wherever it is put."""

import shlex

import pytest

from harness import process
from harness.build import BUILD, PROGRAMS, SOURCE


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    result = process.run(["cmake", "--install", BUILD, "--prefix", folder / "first", "--strip"])
    assert result.status == 0, result.output
    return (folder / "first").rename(folder / "moved")


def test_the_command_finds_its_own_preload(prefix, standin, rdmatrace, tmp_path):
    (tmp_path / "link").symlink_to(prefix / "bin/rdmatrace")
    assert f"{prefix}/lib" in process.run([tmp_path / "link", "env"], standin.env()).stdout
    result = standin.run(tmp_path / "link", "run", "-o", "traces", "--", PROGRAMS / "host_traffic", "writes", 3)
    assert (result.status, result.stdout) == (0, "done\n")
    assert rdmatrace.counts(tmp_path / "traces")["ibv_post_send"] == 3


def test_every_manual_page_is_installed_in_its_section(prefix):
    names = [page.name for page in (SOURCE / "man").iterdir()] + ["rdmatrace-rules.7"]
    assert set(prefix.glob("share/man/*/*")) == {prefix / f"share/man/man{name[-1]}" / name for name in names}


@pytest.mark.parametrize(
    "words, offered",
    [
        (["ex"], ["explain", "export"]),
        (["show", "--fa"], ["--failed"]),
        (["diagnose", "traces", "--js"], ["--json"]),
        (["run", "-o", "traces", "--si"], ["--signals", "--size"]),
        (["run", "--inject", "ibv_reg_mr", ":", "error", "=", "ENOMEM", "--si"], ["--signals", "--size"]),
        (["run", "--signals", ""], ["0", "1"]),
        (["run", "--", "dpkg-de"], ["dpkg-deb"]),
        (["run", "--quiet", "dpkg-de"], ["dpkg-deb"]),
        (["run", "ls", "--si"], []),
        (["show", ""], []),
    ],
    ids=lambda words: " ".join(words),
)
def test_bash_completes(prefix, words, offered):
    script = f"""
        source {prefix}/share/bash-completion/completions/rdmatrace
        COMP_WORDS=({prefix}/bin/rdmatrace {shlex.join(words)}) COMP_CWORD={len(words)}
        _rdmatrace
        echo "${{COMPREPLY[@]}}"
    """
    result = process.run(["bash", "-c", script])
    assert (sorted(set(result.stdout.split())), result.stderr) == (offered, "")
