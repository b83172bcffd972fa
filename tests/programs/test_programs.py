"""Reading a .pte without torch."""

import contextlib
import struct

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.schema import DelegateCall, KernelCall
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.core.values import Spec
from harness.programs.flatbuffer import Flatbuffer, FormatError
from harness.programs.pte import read_methods
from tests.packages import LIST_1, V1, Package

PROGRAMS = [
    data
    for path in (V1 / "cpu.zip", V1 / "u85.zip", LIST_1 / "xnnpack_dynamic_attempts.zip")
    for name, data in Package(path).items()
    if name.endswith(".pte")
]


@pytest.mark.parametrize("number", range(len(PROGRAMS)))
def test_it_reads_what_executorch_reads(number):
    program = deserialize_pte_binary(PROGRAMS[number]).program
    (plan,) = program.execution_plan
    method = read_methods(PROGRAMS[number])[plan.name]
    for values, indices in ((method.inputs, plan.inputs), (method.outputs, plan.outputs)):
        tensors = [plan.values[index].val for index in indices]
        assert [(list(v.spec.shape), list(v.spec.dim_order)) for v in values] == [
            (tensor.sizes, list(tensor.dim_order)) for tensor in tensors
        ]
    calls = [instruction.instr_args for instruction in plan.chains[0].instructions]
    kernels = {plan.operators[c.op_index].name for c in calls if isinstance(c, KernelCall)}
    assert method.kernels == kernels
    delegates = [plan.delegates[c.delegate_index] for c in calls if isinstance(c, DelegateCall)]
    assert [(call.backend, call.blob_bytes) for call in method.delegate_calls] == [
        (delegate.id, len(program.backend_delegate_data[delegate.processed.index].data))
        for delegate in delegates
    ]


def test_numbers_none_dynamic_shapes_and_further_methods():
    class Module(torch.nn.Module):
        def forward(self, x, count, gain, flag):
            return x.to(torch.int32), None

    shapes = ({0: torch.export.Dim("rows", max=9)}, None, None, None)
    exported = torch.export.export(
        Module(), (torch.ones(3, 2), 4, 0.5, True), dynamic_shapes=shapes
    )
    edge = to_edge_transform_and_lower(exported, constant_methods={"version": 7})
    methods = read_methods(edge.to_executorch(ExecutorchBackendConfig()).buffer)
    assert methods.keys() == {"forward", "version"}
    forward = methods["forward"]
    assert [str(value.spec) for value in (*forward.inputs, *forward.outputs)] == [
        *("float32[9, 2]", "int64 scalar", "float64 scalar", "bool scalar"),
        *("int32[9, 2]", "a value without data"),
    ]
    fits = [forward.inputs[0].admits(Spec("float32", (rows, 2), (0, 1))) for rows in (1, 9, 10)]
    assert fits == [True, True, False]
    assert not forward.inputs[0].admits(Spec("float16", (9, 2), (0, 1)))


@settings(max_examples=400)
@given(st.data())
def test_damage_gives_methods_or_a_format_error(data):
    program = bytearray(data.draw(st.sampled_from(PROGRAMS)))
    places = st.integers(0, min(len(program), 2000) - 1)
    for place, byte in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=20)):
        program[place] = byte
    with contextlib.suppress(FormatError):
        assert isinstance(read_methods(bytes(program)), dict)


@given(st.sampled_from(PROGRAMS), st.floats(0, 0.99))
def test_a_program_that_is_cut_short_is_refused(program, share):
    with pytest.raises(FormatError):
        read_methods(program[: int(share * len(program))])


def test_one_long_vector_cannot_be_read_without_end():
    buffer = Flatbuffer(struct.pack("<1000I", *range(1000)))
    with pytest.raises(FormatError, match="more items than a file of its size"):
        for _ in range(1000):
            buffer.integers("I", 0, 1000)
