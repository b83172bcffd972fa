"""One-operator TFLite models, with LiteRT's reference kernels as their oracle."""

from typing import NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


class Tensor(NamedTuple):
    shape: tuple
    type: str
    scale: float | None = None
    zero_point: int = 0
    values: object = None  # given for a constant


class Model:
    suffix = ".tflite"

    def __init__(self, operator, inputs, output, options=None, **settings):
        self._operator, self._options, self._settings = operator, options, settings
        self._tensors = [*inputs, output]
        self.outputs = [output]
        rng = np.random.default_rng(0)
        self._inputs = [index for index, tensor in enumerate(inputs) if tensor.values is None]
        self.input_values = [_spread_values(rng, inputs[index]) for index in self._inputs]

    def serialize(self):
        operator = schema.OperatorT()
        operator.inputs = list(range(len(self._tensors) - 1))
        operator.outputs = [len(self._tensors) - 1]
        if self._options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, self._options)
            operator.builtinOptions = getattr(schema, f"{self._options}T")(**self._settings)
        code = getattr(schema.BuiltinOperator, self._operator)
        subgraph = schema.SubGraphT(
            tensors=[_tensor(index, tensor) for index, tensor in enumerate(self._tensors)],
            inputs=self._inputs,
            outputs=operator.outputs,
            operators=[operator],
            name="main",
        )
        model = schema.ModelT(
            version=3,
            operatorCodes=[
                schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code)
            ],
            subgraphs=[subgraph],
            buffers=[schema.BufferT(), *map(_buffer, self._tensors)],
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def reference(self):
        interpreter = Interpreter(
            model_content=self.serialize(), experimental_op_resolver_type=OpResolverType.BUILTIN_REF
        )
        interpreter.allocate_tensors()
        for index, values in zip(self._inputs, self.input_values, strict=True):
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        return interpreter.get_tensor(len(self._tensors) - 1)


def _spread_values(rng, tensor):
    """Evenly over the whole type, so that a large enough tensor holds every value."""
    limits = np.iinfo(tensor.type)
    values = np.linspace(limits.min, limits.max, np.prod(tensor.shape)).round()
    return rng.permutation(values).astype(tensor.type).reshape(tensor.shape)


def _tensor(index, tensor):
    packed = schema.TensorT(
        shape=list(tensor.shape),
        type=getattr(schema.TensorType, tensor.type.upper()),
        buffer=index + 1,
        name=f"t{index}",
    )
    if tensor.scale is not None:
        packed.quantization = schema.QuantizationParametersT(
            scale=[tensor.scale], zeroPoint=[tensor.zero_point]
        )
    return packed


def _buffer(tensor):
    if tensor.values is None:
        return schema.BufferT()
    return schema.BufferT(data=np.array(tensor.values, tensor.type).ravel().view(np.uint8))
