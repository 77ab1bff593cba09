"""Finding the source line of a call when the binary has moved, changed or gone."""

import re
import shutil
import subprocess

import pytest

from harness.build import PROGRAMS

KNOWN = r"post \(loop\.c:\d+\)"
UNKNOWN = r"program\+0x[0-9a-f]+ \(build id [0-9a-f]{8}\)"


@pytest.fixture
def program(tmp_path):
    (tmp_path / "bin").mkdir()
    return shutil.copy(PROGRAMS / "host_traffic", tmp_path / "bin/program")


@pytest.fixture
def traces(standin, program):
    return standin.trace(program, "writes", 1).traces


@pytest.fixture
def site(rdmatrace, traces):
    return lambda *args: rdmatrace.text("show", "--call", "ibv_post_send", *args, traces).strip().rpartition(" at ")[2]


def test_a_missing_binary_leaves_an_offset_that_addr2line_takes(site, program, rdmatrace, traces):
    line = rdmatrace.show("--call", "ibv_alloc_pd", traces)[0]["site"]["line"]
    program.unlink()
    assert re.fullmatch(UNKNOWN, site())
    offset = rdmatrace.show("--call", "ibv_alloc_pd", traces)[0]["site"]["offset"]
    found = subprocess.check_output(["addr2line", "-e", PROGRAMS / "host_traffic", hex(offset)], text=True)
    assert f"loop.c:{line}" in found


def test_another_build_at_the_same_path_is_not_used(site, program):
    shutil.copy(PROGRAMS / "host_quirks", program)
    assert re.fullmatch(UNKNOWN, site())


def test_without_debug_information_the_function_is_still_named(site, program):
    subprocess.run(["strip", "--strip-debug", program], check=True)
    assert re.fullmatch(r"loop_post \(program\+0x[0-9a-f]+\)", site())


def test_a_sysroot_is_searched(site, program, tmp_path):
    moved = tmp_path / "root" / program.relative_to("/")
    moved.parent.mkdir(parents=True)
    program.rename(moved)
    assert re.fullmatch(KNOWN, site("--sysroot", tmp_path / "root"))


@pytest.mark.parametrize("layout", ["program.debug", ".build-id/{head}/{tail}.debug"])
def test_a_separate_debug_file_is_found(site, program, rdmatrace, traces, tmp_path, layout):
    build_id = rdmatrace.show(traces)[0]["site"]["build_id"]
    debug = tmp_path / "debug" / layout.format(head=build_id[:2], tail=build_id[2:])
    debug.parent.mkdir(parents=True)
    subprocess.run(["objcopy", "--only-keep-debug", "--compress-debug-sections", program, debug], check=True)
    subprocess.run(["strip", program], check=True)
    assert re.fullmatch(KNOWN, site("--debug-dir", tmp_path / "debug"))


class TestWithoutBuildId:
    @pytest.fixture
    def program(self, tmp_path):
        (tmp_path / "bin").mkdir()
        return shutil.copy(PROGRAMS / "host_without_build_id", tmp_path / "bin/program")

    def test_the_file_that_ran_is_used(self, site, rdmatrace, traces):
        assert re.fullmatch(KNOWN, site())
        assert rdmatrace.show(traces)[0]["site"]["build_id"] is None

    def test_a_copy_is_used_and_a_missing_file_is_said_to_be_missing(self, site, program, tmp_path):
        shutil.copy(program, tmp_path / "program")
        program.unlink()
        assert re.fullmatch(KNOWN, site("--debug-dir", tmp_path))
        assert site().endswith("(no build id, and the file is not here)")

    def test_a_file_that_differs_in_one_letter_is_not_used(self, site, program, rdmatrace, traces):
        program.write_bytes(program.read_bytes().replace(b"wait_for_input\0", b"wait_for_inpuT\0"))
        why = "no build id, and the file here differs from the one that ran"
        assert site().endswith(f"({why})")
        assert rdmatrace.show(traces)[0]["site"]["unresolved"] == why

    def test_a_pack_keeps_the_lines(self, program, rdmatrace, traces, tmp_path):
        before = rdmatrace.text("show", "--stacks", traces)
        rdmatrace.text("pack", "-o", tmp_path / "job.zst", traces)
        program.unlink()
        assert rdmatrace.text("show", "--stacks", tmp_path / "job.zst") == before

    def test_the_unstripped_original_of_a_stripped_program_is_used(self, standin, rdmatrace, program, tmp_path):
        shutil.copy(program, tmp_path / "program")
        subprocess.run(["strip", program], check=True)
        traces = standin.trace(program, "writes", 1).traces
        assert "(no build id, and the file has no symbol there)" in rdmatrace.text("show", traces)
        assert re.search(KNOWN, rdmatrace.text("show", "--debug-dir", tmp_path, traces))

    def test_a_debug_file_is_used_if_the_program_links_to_it(self, site, program, tmp_path):
        debug = tmp_path / "program.debug"
        subprocess.run(["objcopy", "--only-keep-debug", program, debug], check=True)
        subprocess.run(["objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", program], check=True)
        assert re.fullmatch(KNOWN, site("--debug-dir", tmp_path))
