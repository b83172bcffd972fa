"""The reader of programs, against ExecuTorch's own writer and reader."""

import pytest
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir._serialize._program import deserialize_pte_binary
from executorch.exir.schema import DelegateCall, KernelCall

from harness.core.values import Spec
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
    operators = [plan.operators[c.op_index] for c in calls if isinstance(c, KernelCall)]
    assert method.kernel_calls == tuple(f"{x.name}.{x.overload}".rstrip(".") for x in operators)
    assert method.arenas == tuple(plan.non_const_buffer_sizes[1:])
    delegates = [plan.delegates[c.delegate_index] for c in calls if isinstance(c, DelegateCall)]
    assert [(call.backend, call.blob) for call in method.delegate_calls] == [
        (delegate.id, program.backend_delegate_data[delegate.processed.index].data)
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


def test_state_is_found_in_a_method_without_inputs_and_scales_behind_a_view():
    import executorch.kernels.quantized  # noqa: F401

    steps, grid = torch.ops.quantized_decomposed, (0.5, 3, -128, 127, torch.int8)

    class Module(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(2, 3))

        def forward(self):
            self.count.cos_()
            y = steps.dequantize_per_tensor(steps.quantize_per_tensor(self.count, *grid), *grid)
            return y.view(6).unsqueeze(0), y + y

    edge = to_edge_transform_and_lower(torch.export.export(Module(), ()))
    forward = read_methods(edge.to_executorch().buffer)["forward"]
    assert [str(tensor.spec) for tensor in forward.state] == ["float32[2, 3]"]
    moved, doubled = (output.quantization for output in forward.outputs)
    assert (moved.scale, moved.zero_point, doubled) == (0.5, 3, None)
