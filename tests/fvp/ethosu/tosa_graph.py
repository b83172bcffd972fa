"""A small builder of TOSA graphs with seeded inputs."""

from typing import NamedTuple

import numpy as np
import tosa_serializer as ts

PROPAGATE = ts.NanPropagationMode.PROPAGATE


class Tensor(NamedTuple):
    name: str
    shape: tuple
    type: str


def tosa_type(name):
    return getattr(ts.DType, name.upper())


class Graph:
    suffix = ".tosa"

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.input_values = []
        self.outputs = []
        self._lines = []
        self._count = 0
        self._serializer = ts.TosaSerializer("", targetMinor=0, targetDraft=False)
        self._block = self._serializer.currRegion.currBasicBlock

    def __str__(self):
        return "\n".join(self._lines)

    def serialize(self):
        return self._serializer.serialize()

    def between(self, low, high):
        return int(self.rng.integers(low, high, endpoint=True))

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def random(self, shape, type, low=None, high=None):
        """Uniform values, with both ends of the range made likely."""
        if type == "bool":
            return self.rng.random(shape) < 0.5
        low = np.iinfo(type).min if low is None else low
        high = np.iinfo(type).max if high is None else high
        values = self.rng.integers(low, high, shape, endpoint=True)
        extremes = self.rng.choice([low, high], shape)
        return np.where(self.rng.random(shape) < 0.04, extremes, values).astype(type)

    def input(self, shape, type, low=None, high=None):
        return self.given(self.random(shape, type, low, high))

    def given(self, values):
        """An input with these values."""
        tensor = self._declare(values.shape, values.dtype.name)
        self._block.addInput(tensor.name)
        self.input_values.append(np.ascontiguousarray(values))
        self._lines.append(f"{tensor.name} = input {tensor.shape} {tensor.type}")
        return tensor

    def output(self, *tensors):
        for tensor in tensors:
            self._block.addOutput(tensor.name)
        self.outputs += tensors
        return self

    def constant(self, values, type):
        values = np.asarray(values)
        tensor = Tensor(self._name(), values.shape, type)
        flat = values.ravel().astype({"int48": "int64", "shape": "int64"}.get(type, type))
        self._serializer.addConst(list(values.shape), tosa_type(type), flat, tensor.name)
        shown = values.ravel().tolist() if values.size <= 8 else values.shape
        return tensor._replace(name=Named(tensor.name, f"{shown}"))

    def op(self, name, inputs, shape, type, *attributes):
        return self.multi_op(name, inputs, [(shape, type)], *attributes)[0]

    def multi_op(self, name, inputs, results, *attributes):
        outputs = [self._declare(shape, type) for shape, type in results]
        operator, attribute = getattr(ts.Op, name), ts.TosaSerializerAttribute()
        attribute.setAttribute(operator, *attributes)
        names = [[tensor.name for tensor in tensors] for tensors in (inputs, outputs)]
        self._serializer.addOperator(operator, *names, attribute)
        shown = [getattr(tensor.name, "shown", tensor.name) for tensor in inputs]
        arguments = ", ".join([*shown, *map(str, attributes)])
        self._lines.append(f"{', '.join(names[1])} = {name}({arguments}) {results}")
        return outputs

    def subgraph(self, name, arguments, body):
        """A region for control flow. Regions must be added after the whole main graph."""
        self._serializer.startRegion(name)
        self._serializer.currRegion.addBasicBlock(name)
        self._block = self._serializer.currRegion.currBasicBlock
        parameters = [self._declare(tensor.shape, tensor.type) for tensor in arguments]
        for tensor in parameters:
            self._block.addInput(tensor.name)
        for tensor in body(*parameters):
            self._block.addOutput(tensor.name)

    def binary(self, name, a, b, *attributes, type=None):
        shape = np.broadcast_shapes(a.shape, b.shape)
        return self.op(name, [a, b], shape, type or a.type, *attributes)

    def unary(self, name, x, *attributes, type=None):
        return self.op(name, [x], x.shape, type or x.type, *attributes)

    def multiply(self, a, b, shift=0):
        shape = np.broadcast_shapes(a.shape, b.shape)
        return self.op("MUL", [a, b, self.constant([shift], "int8")], shape, "int32")

    def reshape(self, x, shape):
        return self.op("RESHAPE", [x, self.constant(shape, "shape")], shape, x.type)

    def slice(self, x, start, shape):
        bounds = [self.constant(values, "shape") for values in (start, shape)]
        return self.op("SLICE", [x, *bounds], shape, x.type)

    def clamp(self, x, low, high):
        bounds = [list(np.array(bound, x.type).tobytes()) for bound in (low, high)]
        return self.unary("CLAMP", x, *bounds, PROPAGATE)

    def rescale(
        self, x, type, scales, zero_points=(0, 0), *, double=False, unsigned=(False, False)
    ):
        wide = x.type != "int48"
        bits = 31 if wide else 15
        fractions, exponents = np.frexp(np.atleast_1d(scales))
        operands = [
            self.constant(np.floor(fractions * 2**bits), "int32" if wide else "int16"),
            self.constant(bits - exponents, "int8"),
            self.constant([zero_points[0]], x.type),
            self.constant([zero_points[1]], type),
        ]
        mode = ts.RoundingMode.DOUBLE_ROUND if double and wide else ts.RoundingMode.SINGLE_ROUND
        return self.op(
            "RESCALE", [x, *operands], x.shape, type, wide, mode, len(fractions) > 1, *unsigned
        )

    def _name(self):
        self._count += 1
        return f"t{self._count}"

    def _declare(self, shape, type):
        tensor = Tensor(self._name(), tuple(map(int, shape)), type)
        self._block.addTensor(tensor.name, list(tensor.shape), tosa_type(type))
        return tensor


class Named(str):
    """A constant's name, which descriptions of the graph replace with its value."""

    def __new__(cls, name, shown):
        self = super().__new__(cls, name)
        self.shown = shown
        return self
