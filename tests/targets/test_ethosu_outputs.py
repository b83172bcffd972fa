import numpy as np
import pytest

from harness.core.values import Spec
from harness.core.verdicts import Failure
from harness.targets.devices.ethosu_outputs import fit_output


def fitted(data, shape, dtype, tensor_shape):
    tensor = Spec(dtype, tensor_shape, tuple(range(len(tensor_shape))))
    return np.frombuffer(fit_output(0, bytes(data), (1, 1, 1, 1, *shape), tensor), dtype).tolist()


def test_an_output_of_the_same_size_is_copied_whatever_its_shape():
    assert fitted(range(6), (2, 3), "int8", (3, 2)) == [0, 1, 2, 3, 4, 5]


def test_padding_is_dropped_from_each_row():
    assert fitted(range(8), (2, 4), "int8", (2, 3)) == [0, 1, 2, 4, 5, 6]
    assert fitted(np.arange(8, dtype=np.int16), (2, 4), "int16", (2, 1)) == [0, 4]


def test_pairs_of_four_bits_are_expanded_with_their_signs():
    expanded = fitted([0x21, 0x8F, 0x78, 0x00], (2, 2), "int8", (2, 4))
    assert expanded == [1, 2, -1, -8, -8, 7, 0, 0]


@pytest.mark.parametrize(
    ("size", "shape", "dtype", "tensor_shape"),
    [
        (8, (2, 4), "int8", (7,)),
        (4, (2, 2), "uint8", (2, 4)),
        (4, (2, 2), "int8", (2, 3)),
        (4, (2, 2), "int8", (2, 8)),
        (8, (2, 2), "int8", (2, 8)),
        (0, (0, 2), "int8", (2,)),
    ],
)
def test_any_other_difference_is_refused(size, shape, dtype, tensor_shape):
    with pytest.raises(Failure, match="cannot copy into") as raised:
        fitted(bytes(size), shape, dtype, tensor_shape)
    assert raised.value.verdict == "runtime_error"
