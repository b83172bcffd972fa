"""Input past a stated limit gets a quick refusal, even with little memory."""

import json
import shutil
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import Spec, UsageError, Value
from harness.cli import main
from harness.core import limits
from harness.core.isolation import Worker
from harness.core.limits import GIB, MAX_NESTING, MAX_RANK, SizeLimit, read_limited
from harness.core.stored import parse_json, parse_toml, write_atomically
from harness.judging.bundle_files import save_bundle
from harness.targets.devices.host import Host
from tests.bundles import bundle_of
from tests.support import BIN, ROOT, run_capped, sparse_file


def assert_refused(cause, *words):
    finished = run_capped(BIN / "etconform", *words, megabytes=400)
    assert (finished.returncode, cause in finished.stderr) == (2, True), finished.stderr[-2000:]
    assert "Traceback" not in finished.stderr and len(finished.stderr) < 5000


@pytest.fixture
def bundle(tmp_path):
    save_bundle(bundle_of("exact", [np.arange(3)]), tmp_path / "bundle")
    shutil.copytree(tmp_path / "bundle/expected", tmp_path / "bundle/outputs")
    return tmp_path / "bundle"


def test_a_file_at_the_limit_is_read_and_one_byte_more_is_refused(tmp_path):
    path = sparse_file(tmp_path / "file", 2048)
    assert read_limited(path, SizeLimit("a sample", 2048)) == bytes(2048)
    with pytest.raises(UsageError, match="file is over the size limit of 2 KiB for a sample"):
        read_limited(sparse_file(path, 2049), SizeLimit("a sample", 2048))


def test_a_stream_without_an_end_is_refused():
    with pytest.raises(UsageError, match="size limit of 1 MiB"):
        read_limited(Path("/dev/zero"), limits.LAB_FILE)


def test_a_file_within_its_limit_that_does_not_fit_in_memory_is_named(tmp_path):
    path = sparse_file(tmp_path / "model.pte", 3 * GIB)
    code = f"from harness.core.limits import *; read_limited(Path({str(path)!r}), PROGRAM)"
    assert f"UsageError: {path} does not fit" in run_capped(sys.executable, "-c", code).stderr


LAB_FILES = {
    "dotted key": ("a" + ".a" * 30_000 + " = 1", "32 levels of nesting"),
    "quoted table": ("[a" + ' . "]"' * 30_000 + "]", "32 levels of nesting"),
    "arrays": ("a = " + "[" * 30_000, "32 levels of nesting"),
    "many tables": ("".join(f"k{n}{'.a' * 30} = 1\n" for n in range(12_000)), "100,000 values"),
    "many keys": ("".join(f"k{n} = 1\n" for n in range(50_000)), "50,000 wrong or missing keys"),
    "long number": ("format = 0x" + "f" * 100_000, "1,000 characters"),
    "long word": (f'[board.a]\nlauncher = "{"a" * 900_000}"', "name a script"),
}


@pytest.mark.parametrize("kind", LAB_FILES)
def test_a_lab_file_past_a_limit_is_refused(kind, tmp_path):
    text, cause = LAB_FILES[kind]
    (tmp_path / "lab.toml").write_text(text)
    assert_refused(cause, "doctor", "--lab", tmp_path / "lab.toml")


def test_a_huge_lab_file_is_refused(tmp_path):
    lab = sparse_file(tmp_path / "lab.toml", 3 * GIB)
    assert_refused("1 MiB for a lab file", "doctor", "--lab", lab)


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("bundle.json", 3 * GIB, "16 MiB for a bundle's"),
        ("program.pte", 3 * GIB, "does not fit in memory"),
        ("program.pte", 33 * GIB, "32 GiB for a program"),
        ("inputs/0/0.bin", 3 * GIB, "does not have the size of int64[3]"),
        ("outputs/0/0.bin", 3 * GIB, "outputs that should have 24 bytes"),
    ],
)
def test_a_huge_file_in_a_bundle_is_refused(bundle, name, size, cause):
    sparse_file(bundle / name, size)
    assert_refused(cause, "judge", bundle, bundle / "outputs")
    if name == "program.pte":
        assert_refused(cause, "disassemble", bundle)


@pytest.mark.parametrize(
    ("item", "count", "cause"),
    [
        ("{}", 1_500_000, "1,000,000 values"),
        ("{}", 490_000, "sets[0].label"),
        ("0", 990_000, "sets[0]"),
    ],
)
def test_a_manifest_with_countless_parts_is_refused(bundle, item, count, cause):
    manifest = json.loads((bundle / "bundle.json").read_text()) | {"sets": "SETS"}
    text = json.dumps(manifest).replace('"SETS"', f"[{','.join([item] * count)}]")
    (bundle / "bundle.json").write_text(text)
    assert_refused(cause, "judge", bundle, bundle / "outputs")


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ([3] + [1] * 103, "rank 104 is over the limit"),
        ([2**40, 2**40], "8 GiB for a tensor"),
        ([0, 2**70], "8 GiB for a tensor"),
    ],
)
def test_an_absurd_shape_is_refused(bundle, shape, cause, capsys):
    manifest = json.loads((bundle / "bundle.json").read_text())
    manifest["sets"][0]["expected"][0]["spec"] |= {
        "shape": shape,
        "dim_order": [*range(len(shape))],
    }
    (bundle / "bundle.json").write_text(json.dumps(manifest))
    assert main(["judge", str(bundle), str(bundle / "outputs")]) == 2
    assert cause in capsys.readouterr().err


def test_a_tensor_of_the_highest_rank_is_judged(tmp_path):
    output = np.arange(1, 4).reshape([3] + [1] * (MAX_RANK - 1))
    save_bundle(bundle_of("exact", [output]), tmp_path)
    assert main(["judge", str(tmp_path), str(tmp_path / "expected")]) == 0
    (tmp_path / "wrong/0").mkdir(parents=True)
    (tmp_path / "wrong/0/0.bin").write_bytes(Value.of(-output).data)
    assert main(["judge", str(tmp_path), str(tmp_path / "wrong")]) == 1
    with pytest.raises(UsageError, match="rank 33"):
        Spec("int8", (1,) * 33, tuple(range(33)))


def exhaust_memory(*arguments):
    raise MemoryError


@pytest.mark.parametrize("place", ["judging", "the device", "the device's child"])
def test_running_out_of_memory_is_no_finding(place, monkeypatch, capsys):
    if place == "judging":
        monkeypatch.setattr("harness.running.engine.judge", exhaust_memory)
    elif place == "the device":
        monkeypatch.setattr(Host, "run", exhaust_memory)
    else:
        monkeypatch.setattr(Host, "run", lambda *_: Worker("It", None).call(exhaust_memory, 60))
    assert main(["replay", str(ROOT / "tests/formats/v1/cpu-bundle")]) == 2
    assert "not enough memory" in capsys.readouterr().err


PUNCTUATION = st.lists(st.sampled_from([*"\"'\\#\n x", "[" * 40, "." * 40, "]" * 40])).map("".join)


@given(PUNCTUATION, st.sampled_from(['"', "'", '"""', "'" * 3]))
def test_toml_strings_and_comments_neither_count_as_nesting_nor_hide_it(content, quote):
    def line(depth):
        return f"a = [{quote}{content}{quote}, {'[' * (depth - 1)}{']' * depth} # '\" {'[' * 40}"

    try:
        wanted = tomllib.loads(line(MAX_NESTING))
    except ValueError:
        return
    assert parse_toml(line(MAX_NESTING).encode(), Path("file")) == wanted
    with pytest.raises(UsageError, match="levels of nesting"):
        parse_toml(line(MAX_NESTING + 1).encode(), Path("file"))


@given(PUNCTUATION)
def test_json_strings_neither_count_as_nesting_nor_hide_it(content):
    nested = {content: content}
    for _ in range(MAX_NESTING - 1):
        nested = [content, nested]
    assert parse_json(json.dumps(nested).encode(), Path("file"), "") == nested
    with pytest.raises(UsageError, match="levels of nesting"):
        parse_json(json.dumps([nested]).encode(), Path("file"), "")


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    def pieces():
        yield "half"
        raise OSError("The disk is full")

    write_atomically(tmp_path / "file", ["old ", "text"])
    with pytest.raises(OSError, match="full"):
        write_atomically(tmp_path / "file", pieces())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old text"]


def test_a_write_follows_no_link(tmp_path):
    (tmp_path / "theirs").write_text("theirs")
    (tmp_path / "link").symlink_to(tmp_path / "theirs")
    write_atomically(tmp_path / "link", b"ours")
    assert [(tmp_path / name).read_text() for name in ("link", "theirs")] == ["ours", "theirs"]
