"""Input past a stated limit gets a quick refusal, even with little memory."""

import sys
from pathlib import Path

import pytest

from harness import UsageError, limits
from harness.limits import GIB, SizeLimit, read_limited
from harness.stored import write_atomically
from tests.support import run_capped, sparse_file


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
    code = f"from harness.limits import *; read_limited(Path({str(path)!r}), PROGRAM)"
    assert f"UsageError: {path} does not fit" in run_capped(sys.executable, "-c", code).stderr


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
