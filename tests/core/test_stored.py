"""A file within the limits is refused with little memory, however many of its values are wrong."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.core import stored
from harness.judging.bundle_files import save_bundle
from harness.results.result import Result
from tests.bundles import bundle_of
from tests.support import BIN, run_capped

RESULT = {"id": "a", "suite": "s", "case": "c", "target": "cpu", "seed": 0}
RESULT |= {"verdict": "crash", "stage": "run", "message": ""}


def entries(count):
    return ",".join(f'"{number}":null' for number in range(count))


def write_with(path, content, text):
    """Write `content` as JSON, with `text` in place of the entry "HERE": 0."""
    path.write_text(json.dumps(content).replace('"HERE": 0', text) + "\n")


def assert_refused(name, *words):
    finished = run_capped(BIN / "etconform", *words, megabytes=400)
    assert finished.returncode == 2, finished.stderr[-2000:]
    assert f"{name} has over 100,000 wrong or missing keys" in finished.stderr


def test_a_bundle_with_countless_wrong_entries_is_refused(tmp_path):
    save_bundle(bundle_of("exact", [np.arange(3)]), tmp_path / "bundle")
    shutil.copytree(tmp_path / "bundle/expected", tmp_path / "outputs")
    manifest = json.loads((tmp_path / "bundle/bundle.json").read_text())
    manifest["sets"][0]["expected"][0]["spec"]["HERE"] = 0
    write_with(tmp_path / "bundle/bundle.json", manifest, entries(990_000))
    assert_refused("bundle.json", "judge", tmp_path / "bundle", tmp_path / "outputs")


def test_a_run_file_with_countless_wrong_entries_is_refused(tmp_path):
    (tmp_path / "results.jsonl").write_text(json.dumps(RESULT) + "\n")
    write_with(tmp_path / "run.json", {"finished": True, "HERE": 0}, entries(990_000))
    assert_refused("run.json", "report", tmp_path)


WRONG_PARTS = {
    "table": lambda: f'"settings": {{{entries(990_000)}}}',
    "array": lambda: f'"earlier_attempts": [{",".join(["{}"] * 490_000)}]',
}


@pytest.mark.parametrize("part", WRONG_PARTS)
def test_a_result_with_countless_wrong_entries_is_refused(part, tmp_path):
    write_with(tmp_path / "results.jsonl", RESULT | {"HERE": 0}, WRONG_PARTS[part]())
    assert_refused("line 1", "report", tmp_path)


def test_a_sound_file_of_many_pieces_is_read_whole():
    attempts = [RESULT | {"seed": seed} for seed in range(20_000)]
    result = stored.validated(Result, RESULT | {"earlier_attempts": attempts}, Path("file"), 1)
    assert [attempt.seed for attempt in result.earlier_attempts] == list(range(20_000))


def leaves(content, keys=()):
    """List each number with the keys that lead to it. None stands for any index."""
    if isinstance(content, dict):
        return [leaf for key, value in content.items() for leaf in leaves(value, (*keys, key))]
    if isinstance(content, list):
        return [leaf for value in content for leaf in leaves(value, (*keys, None))]
    return [(keys, content)]


CONTENT = st.recursive(
    st.integers(), lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=2), inner)
)


@given(CONTENT, st.integers(1, 10))
def test_pieces_are_small_and_hold_each_value_once_in_its_place(content, size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored, "_VALUES_IN_A_PIECE", size)
        pieces = [leaves(piece) for piece, _ in stored._pieces(content)]
    assert [leaf for piece in pieces for leaf in piece] == leaves(content)
    assert max(map(len, pieces)) <= size
