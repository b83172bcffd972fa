"""The cache's files, and the digest of the toolchain's."""

import importlib
import multiprocessing
import os
import resource
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness import UsageError
from harness.core import toolchain_files
from harness.core.cache import Store, lowering_store
from harness.core.toolchain_files import Package

FORK = multiprocessing.get_context("fork")


def finish(*processes):
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
        process.kill()
    assert [process.exitcode for process in processes] == [0] * len(processes)


@given(st.binary(max_size=200), st.data())
def test_any_damage_is_a_miss_and_the_entry_is_made_again(tmp_path, content, data):
    store = Store(tmp_path, 10**6)
    store.write("key", content)
    whole = (tmp_path / "key").read_bytes()
    place = data.draw(st.integers(0, len(whole) - 1))
    flipped = whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]
    (tmp_path / "key").write_bytes(data.draw(st.sampled_from([whole[:place], flipped])))
    assert store.read("key") is None
    store.write("key", content)
    assert store.read("key") == content


def test_an_entry_under_another_name_is_a_miss(tmp_path):
    store = Store(tmp_path, 10**6)
    store.write("one", b"data")
    (tmp_path / "one").rename(tmp_path / "other")
    assert store.read("other") is None


def test_readers_never_see_half_of_a_write(tmp_path):
    def work(byte):
        store = Store(tmp_path, 10**8)
        for _ in range(60):
            store.write("key", bytes([byte]) * 200_000)
            assert len(set(store.read("key"))) == 1

    finish(*(FORK.Process(target=work, args=(byte,)) for byte in range(4)))
    assert [path.name for path in tmp_path.iterdir()] == ["key"]


def test_the_size_is_capped_and_what_is_in_use_stays(tmp_path):
    store = Store(tmp_path, 20_000)
    store.write("used", b"kept")
    for number in range(100):
        store.write(str(number), bytes(1000))
        os.utime(tmp_path / str(number), (number, number))
        assert store.read("used") == b"kept"
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 20_000
    assert (store.read("0"), store.read("99")) == (None, bytes(1000))
    store.write("huge", bytes(30_000))
    assert (store.read("huge"), store.read("used")) == (None, b"kept")


def test_making_room_deletes_only_our_entries(tmp_path):
    theirs = {"notes.txt": b"mine", "a" * 64: bytes(50_000), "empty": b""}
    for name, content in theirs.items():
        (tmp_path / name).write_bytes(content)
        os.utime(tmp_path / name, (0, 0))
    (tmp_path / "folder").mkdir()
    store = Store(tmp_path, 20_000)
    for number in range(50):
        store.write(str(number), bytes(1000))
    assert {name: (tmp_path / name).read_bytes() for name in theirs} == theirs
    assert (store.read("0"), store.read("48")) == (None, bytes(1000))


def test_an_entry_that_others_can_read_is_dropped(tmp_path):
    Store(tmp_path, 10**6).write("old", b"weights")
    (tmp_path / "old").chmod(0o644)
    Store(tmp_path, 10**6).write("new", b"weights")
    assert [path.name for path in tmp_path.iterdir()] == ["new"]


def test_a_full_disk_leaves_nothing_behind(tmp_path):
    def work():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        Store(tmp_path, 10**6).write("key", bytes(5000))

    finish(FORK.Process(target=work))
    assert not any(tmp_path.iterdir())


def test_a_read_only_folder_still_serves(tmp_path):
    Store(tmp_path, 10**6).write("old", b"data")
    if os.geteuid() == 0:
        for path in (tmp_path, tmp_path / "old"):
            os.chown(path, 65534, 65534)
    tmp_path.chmod(0o555)

    def work():
        os.chdir(tmp_path)
        # Modes do not bind root.
        if os.geteuid() == 0:
            os.setuid(65534)
        store = Store(type(tmp_path)("."), 10**6)
        store.write("new", b"data")
        assert (store.read("old"), store.read("new")) == (b"data", None)

    finish(FORK.Process(target=work))
    tmp_path.chmod(0o755)


def test_a_size_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("ETCONFORM_CACHE_MB", "2 GB")
    with pytest.raises(UsageError, match="whole number of megabytes"):
        lowering_store()


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Laid out like an editable ExecuTorch: a namespace package of links into a checkout."""
    passes = tmp_path / "checkout" / "passes"
    passes.mkdir(parents=True)
    (passes / "fold.py").write_text("LIMIT = 1")
    (passes / "loop").symlink_to(passes)
    (tmp_path / "some_compiler").mkdir()
    (tmp_path / "some_compiler" / "passes").symlink_to(passes)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.invalidate_caches()
    return passes / "fold.py"


def digest_in_a_later_process(tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain_files, "_process_start", lambda: time.time() + 1)
    return Package("some_compiler").contents(Store(tmp_path / "cache", 10**6))


def test_an_edit_counts_even_at_the_same_size_and_time(source, tmp_path, monkeypatch):
    before, status = digest_in_a_later_process(tmp_path, monkeypatch), source.stat()
    time.sleep(0.02)
    source.write_text("LIMIT = 2")
    os.utime(source, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert digest_in_a_later_process(tmp_path, monkeypatch) not in (before, None)
    source.write_text("LIMIT = 1")
    assert digest_in_a_later_process(tmp_path, monkeypatch) == before


def test_a_file_edited_while_the_process_runs_turns_the_cache_off(source, tmp_path):
    package = Package("some_compiler")
    assert package.contents(Store(tmp_path / "cache", 10**6)) is None
    assert package.unchanged()
    source.write_text("LIMIT = 10")
    assert not package.unchanged()
