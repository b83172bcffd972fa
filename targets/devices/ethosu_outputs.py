"""Fits an Ethos-U's outputs to a program's tensors, as ExecuTorch's back end does."""

import math
from collections.abc import Sequence

import numpy as np

from harness.core.values import Spec
from harness.core.verdicts import Failure, Verdict


def fit_output(number: int, data: bytes, shape: Sequence[int], tensor: Spec) -> bytes:
    """Return the bytes that the back end copies into `tensor`, from what the NPU wrote.

    Where the sizes differ, the back end works along the NPU's last dimension. It drops the padding
    at the end of each row, or expands a row of 4-bit pairs to an int8 tensor's bytes.

    Args:
        number: The output's place among the delegate's, for the message.
        data: The output as it lies in scratch memory.
        shape: Its shape in the delegate's blob.
        tensor: The tensor that the program passes for it.

    Raises:
        Failure: The back end would refuse the two sizes.
    """
    if len(data) == tensor.nbytes:
        return data
    row_count = math.prod(shape[:-1])
    if data and tensor.nbytes % row_count == 0:
        rows = np.frombuffer(data, np.int8).reshape(row_count, -1)
        wanted = tensor.nbytes // row_count
        if wanted < rows.shape[1]:
            return rows[:, :wanted].tobytes()
        if tensor.dtype == "int8" and wanted == 2 * rows.shape[1] == 2 * shape[-1]:
            # The low half of a byte comes first. Shifting an int8 right extends its sign.
            return bytes(np.stack([rows << 4 >> 4, rows >> 4], axis=-1))
    raise Failure(
        Verdict.RUNTIME_ERROR,
        f"Output {number} of the delegate has {len(data)} bytes in the shape {list(shape)}, "
        f"which the Ethos-U back end cannot copy into the program's {tensor}",
    )
