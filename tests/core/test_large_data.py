"""Large tensors are kept in temporary files, which must change nothing that a user sees."""

import copy
import errno
import io
import pickle
import tempfile

import numpy as np
import pytest
import torch

from harness import Tester
from harness.core import large_data
from harness.core.isolation import Worker
from harness.core.large_data import pickled, unpickled
from harness.core.values import Value
from harness.judging.bundle_files import load_bundle

VALUE = Value.of(np.arange(64, dtype=np.float32))


@pytest.fixture(autouse=True)
def small_is_large(monkeypatch):
    monkeypatch.setattr(large_data, "LEAST_BYTES_IN_A_FILE", 100)


def is_in_a_file(value):
    return isinstance(value.data, memoryview)


def test_only_a_large_value_goes_into_a_file_and_it_stays_equal():
    assert not is_in_a_file(Value.of(np.arange(3)).in_file())
    stored = VALUE.in_file()
    assert is_in_a_file(stored) and stored == VALUE and hash(stored) == hash(VALUE)
    assert np.array_equal(stored.array, VALUE.array) and not stored.array.flags.writeable


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_value_in_a_file_pickles_and_copies(protocol):
    stored = VALUE.in_file()
    for other in (pickle.loads(pickle.dumps(stored, protocol)), copy.deepcopy(stored)):
        assert other == VALUE and isinstance(other.data, bytes)


def test_a_stream_keeps_values_in_order_and_arrays_writable():
    other = Value.of(-VALUE.array).in_file()
    stream = io.BytesIO(b"".join(pickled([VALUE.in_file(), np.ones(50_000), VALUE, other])))
    first, array, plain, last = unpickled(stream)
    assert (first, plain, last) == (VALUE, VALUE, other)
    assert [is_in_a_file(own) for own in (first, plain, last)] == [True, False, True]
    assert array.flags.writeable and array.sum() == 50_000


def test_a_stream_that_is_cut_short_is_refused():
    whole = b"".join(pickled(VALUE.in_file()))
    for size in range(len(whole)):
        with pytest.raises((EOFError, pickle.UnpicklingError)):
            unpickled(io.BytesIO(whole[:size]))


def test_a_value_outlives_the_child_that_made_it():
    worker = Worker("The child", VALUE)
    answer = worker.call(Value.in_file, 60)
    worker.close()
    assert is_in_a_file(answer) and answer == VALUE


def test_a_full_disk_leaves_the_value_in_memory(monkeypatch):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    assert not is_in_a_file(VALUE.in_file()) and VALUE.in_file() == VALUE


def test_a_case_is_judged_cached_and_saved_from_files(tmp_path):
    x = torch.randn(1, 3, 8, 9).to(memory_format=torch.channels_last)
    for number in range(2):
        tester = Tester(torch.nn.Sigmoid(), x).export().to_edge().partition().to_executorch()
        assert tester.run_method_and_compare_outputs().result
        tester.save(tmp_path / str(number))
    first, second = (load_bundle(tmp_path / name) for name in "01")
    assert first.sets == second.sets
    assert np.array_equal(first.sets[0].inputs[0].array, x.numpy())
