"""Stands in for Samsung's enn_executor_runner: its flags, its files, its log and its aborts.

It interprets the graph that Samsung's real builders made, in float16 or in integers.
"""

import argparse
import json
import os
import re
import sys
from pathlib import Path

import numpy as np

_CLAMPS = {None: (-np.inf, np.inf), "RELU": (0, np.inf), "RELU6": (0, 6)}


def abort(text):
    print(f"F 00:00:00.000001 executorch:runner.cpp:1] assert failed: {text}", file=sys.stderr)
    os.abort()


def grid(tensor):
    """The scales and zero points, which are for the first axis."""
    shape = (-1, *[1] * (len(tensor["shape"]) - 1))
    return np.reshape(np.float32(tensor["scales"]), shape), np.reshape(tensor["zeros"], shape)


def held(tensor, value):
    if "scales" not in tensor:
        return value.astype(np.float16).astype(np.float32)
    (scales, zeros), limits = grid(tensor), np.iinfo(tensor["dtype"].lower())
    steps = np.clip(np.rint(value * (1 / scales)) + zeros, limits.min, limits.max)
    return ((steps - zeros) * scales).astype(np.float32)


def constant(tensor):
    value = np.reshape(tensor["data"], tensor["shape"])
    if "scales" not in tensor:
        return held(tensor, value)
    scales, zeros = grid(tensor)
    return ((value - zeros) * scales).astype(np.float32)


def convolve(params, x, weights, bias=None):
    top, left, bottom, right = params["explicit_padding"]
    x = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
    steps = [params[name] for name in ("stride_h", "stride_w", "dilation_h", "dilation_w")]
    reach = [(size - 1) * gap + 1 for size, gap in zip(weights.shape[2:], steps[2:], strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(x, reach, axis=(2, 3))
    windows = windows[(..., *(slice(None, None, step) for step in steps))]
    groups = params["groups"]
    y = np.einsum(
        "ngchwij,gocij->ngohw",
        windows.reshape(len(x), groups, -1, *windows.shape[2:]),
        weights.reshape(groups, -1, *weights.shape[1:]),
    )
    y = y.reshape(len(x), -1, *y.shape[3:])
    return y if bias is None else y + bias[:, None, None]


_OPERATIONS = {
    **dict.fromkeys(("CONV2D", "DWCONV2D"), convolve),
    **dict.fromkeys(("QUANTIZE", "RESHAPE"), lambda params, x: x),
    "RELU": lambda params, x: np.maximum(x, 0),
    "ELTSUM": lambda params, x, y: x + y,
    "SUB": lambda params, x, y: x - y,
    "GATHER": lambda params, table, indices: table[indices],
    "FC": lambda params, x, weights, bias=0: x @ weights.T + bias,
}


def interpret(graph, files):
    tensors = graph["tensors"]
    values = {number: constant(tensor) for number, tensor in enumerate(tensors) if "data" in tensor}
    if len(files) != len(graph["inputs"]):
        abort("Please check the number of given input binary files")
    for number, file in zip(graph["inputs"], files, strict=True):
        dtype = tensors[number]["dtype"].lower()
        given = np.fromfile(file, dtype if dtype in ("int32", "int64") else np.float32)
        if given.size != np.prod(tensors[number]["shape"]):
            abort("Given inputs size is invalid")
        values[number] = given.reshape(tensors[number]["shape"])
        if given.dtype.kind == "f" and not any("scales" in tensor for tensor in tensors):
            values[number] = held(tensors[number], values[number])
    for operation in graph["operations"]:
        kind, params, (output,) = operation["kind"], operation["params"], operation["outputs"]
        operands = [values[number] for number in operation["inputs"]]
        if kind == "DEQUANTIZE":
            values[output] = operands[0]
            continue
        if kind not in _OPERATIONS:
            abort(f"Loading of method forward failed with status 0x1, for want of {kind}")
        value = np.clip(_OPERATIONS[kind](params, *operands), *_CLAMPS[params.get("activation")])
        values[output] = held(tensors[output], value.reshape(tensors[output]["shape"]))
    return [values[number] for number in graph["outputs"]]


def main():
    parser = argparse.ArgumentParser()
    for flag in ("--model", "--input", "--output_path"):
        parser.add_argument(flag, default="")
    flags = parser.parse_args()
    blob = re.search(rb"<stand-in graph>(.*?)</stand-in graph>", Path(flags.model).read_bytes())
    if blob is None:
        sys.exit(
            f"E 00:00:00.000001 executorch:runner.cpp:1] Failed to parse model file {flags.model}"
        )
    outputs = interpret(json.loads(blob[1]), flags.input.split(" "))
    print("I 00:00:00.000001 executorch:runner.cpp:1] 1 inference took 1 ms", file=sys.stderr)
    if flags.output_path and not Path(flags.output_path).is_dir():
        abort(f"Directory or have no visit permission: {flags.output_path}")
    for number, output in enumerate(outputs if flags.output_path else []):
        output.tofile(f"{flags.output_path}/output_{number}.bin")


if __name__ == "__main__":
    main()
