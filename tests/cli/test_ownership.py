"""A command overwrites or deletes only the files that it made, and follows no link."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from fvp.corstone.boards import CORSTONE_320, SHIM_MARK
from harness import UsageError
from harness.cli import main
from harness.judging import bundle_files
from harness.judging.bundle_files import load_bundle, save_bundle, save_outputs
from harness.targets.boards import scripts
from harness.targets.runner import build, cross
from tests.bundles import as_outputs, bundle_of
from tests.support import ROOT, run, script

BUNDLE = bundle_of("exact", [np.arange(3)])
RELEASED = ROOT / "tests/formats/v1/cpu-bundle"


def contents(folder):
    return {
        path: path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
    }


def write(path, data=b"theirs"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("manifest", [b"{}", b'{"format": 1}', b'{"format": 99}', b"[", b""])
def test_an_unrelated_manifest_makes_nothing_ours(manifest, tmp_path):
    write(tmp_path / "bundle.json", manifest)
    write(tmp_path / "inputs/photo.jpg")
    before = contents(tmp_path)
    with pytest.raises(UsageError, match=r"bundle.json exists and is not a file of a bundle"):
        save_bundle(BUNDLE, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("over_a_bundle", [False, True])
@pytest.mark.parametrize("name", ["program.pte", "inputs/0/0.bin", "references/paper.pdf"])
def test_another_file_under_a_bundles_name_is_refused(name, over_a_bundle, tmp_path):
    if over_a_bundle:
        save_bundle(BUNDLE, tmp_path)
    write(tmp_path / name)
    before = contents(tmp_path)
    with pytest.raises(UsageError, match=name):
        save_bundle(BUNDLE, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("dangling", [False, True])
@pytest.mark.parametrize("name", ["bundle.json", "program.pte", "inputs", "expected/0"])
def test_saving_follows_no_link(name, dangling, tmp_path):
    save_bundle(BUNDLE, tmp_path / "bundle")
    (tmp_path / "bundle" / name).rename(tmp_path / "outside")
    (tmp_path / "bundle" / name).symlink_to(tmp_path / ("absent" if dangling else "outside"))
    before = contents(tmp_path)
    with pytest.raises(UsageError, match="is a link"):
        save_bundle(BUNDLE, tmp_path / "bundle")
    assert contents(tmp_path) == before


def test_a_released_bundle_is_replaced_and_its_neighbours_stay(tmp_path):
    shutil.copytree(RELEASED, tmp_path / "bundle")
    write(tmp_path / "bundle/notes.txt")
    (tmp_path / "link").symlink_to("bundle")
    save_bundle(BUNDLE, tmp_path / "link")
    assert load_bundle(tmp_path / "bundle") == BUNDLE
    names = {path.name for path in (tmp_path / "bundle").iterdir()}
    assert names == {"bundle.json", "program.pte", "inputs", "expected", "notes.txt"}


def test_a_full_disk_leaves_the_earlier_bundle(tmp_path, monkeypatch):
    def full(files, folder):
        write(folder / "program.pte")
        raise OSError(errno.ENOSPC, "No space left")

    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    before = contents(tmp_path)
    monkeypatch.setattr(bundle_files, "write_files", full)
    with pytest.raises(UsageError, match="No space left"):
        save_bundle(BUNDLE, tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("moved", range(4))
def test_an_interrupted_save_can_be_repeated(moved, tmp_path, monkeypatch):
    replace, done = Path.replace, []

    def interrupted(source, target):
        if len(done) == moved:
            raise KeyboardInterrupt
        done.append(replace(source, target))

    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupted)
        save_bundle(BUNDLE, tmp_path)
    save_bundle(BUNDLE, tmp_path)
    assert load_bundle(tmp_path) == BUNDLE


def test_outputs_replace_nothing(tmp_path):
    theirs = write(tmp_path / "0/0.bin")
    with pytest.raises(UsageError, match="Choose another folder"):
        save_outputs(as_outputs([np.arange(3)]), tmp_path)
    assert theirs.read_bytes() == b"theirs"


@pytest.mark.parametrize("obstacle", ["wrapper", "dangling link", "linked folder"])
def test_the_shim_is_not_written_over_a_wrapper_or_through_a_link(obstacle, tmp_path):
    launcher = tmp_path / "shim/bin" / CORSTONE_320.binary
    script(launcher, f"# My wrapper around {SHIM_MARK}")
    if obstacle != "wrapper":
        launcher.unlink()
    if obstacle == "dangling link":
        launcher.symlink_to(tmp_path / "outside")
    if obstacle == "linked folder":
        launcher.parent.rename(tmp_path / "outside")
        launcher.parent.symlink_to(tmp_path / "outside")
    before = contents(tmp_path)
    assert main(["fvp-shim", str(tmp_path / "shim")]) == 2
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", [build.BINARY, "libexecutorch.so"])
def test_building_a_runner_replaces_no_other_file(name, tmp_path):
    write(tmp_path / "install/lib/libexecutorch.so", b"new")
    theirs = write(tmp_path / "out" / name)
    with pytest.raises(UsageError, match=f"{name} exists and is not from"):
        cross._build(tmp_path / "install", [], tmp_path / "out")
    assert contents(tmp_path / "out") == {theirs: b"theirs"}


def test_building_a_runner_replaces_an_earlier_one_with_its_libraries(tmp_path, monkeypatch):
    binary = build.runner_path()
    write(tmp_path / "install/lib/libexecutorch.so", b"new")
    library = write(tmp_path / "out/libexecutorch.so", b"old")
    shutil.copy(binary, tmp_path / "out")
    monkeypatch.setattr(build, "compile_runner", lambda to, *_: Path(shutil.copy(binary, to)))
    cross._build(tmp_path / "install", [], tmp_path / "out")
    assert library.read_bytes() == b"new"


@pytest.mark.parametrize("name", ["outputs.json", "0.bin"])
@pytest.mark.parametrize("linked", [False, True])
def test_the_runner_replaces_only_its_own_outputs(name, linked, tmp_path):
    command = [build.runner_path(), "--program", RELEASED / "program.pte"]
    for path in sorted(RELEASED.glob("inputs/0/*.bin")):
        command += ["--input", path]
    assert [run(*command, "--outputs", tmp_path / "again").returncode for _ in "ab"] == [0, 0]

    theirs = write(tmp_path / "out" / name)
    if linked:
        theirs.unlink()
        theirs.symlink_to(tmp_path / "absent")
    before = contents(tmp_path)
    refused = run(*command, "--outputs", tmp_path / "out")
    assert (refused.returncode, name in refused.stderr) == (2, True)
    assert contents(tmp_path) == before


def test_a_board_loses_only_the_old_folders_that_we_made(tmp_path):
    ours = ["etconform-runner-0123456789abcdef", "etconform-attempt-0123abcd-4567cdef"]
    theirs = {"etconform-runner-1000", "etconform-attempt-notes"}
    for name in (*ours, *theirs):
        (tmp_path / name).mkdir()
        os.utime(tmp_path / name, (0, 0))
    run("sh", "-c", scripts.evict(), cwd=tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == theirs
