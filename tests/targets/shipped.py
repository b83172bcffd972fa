"""Programs as users export them, without the Tester: state, several methods and data files."""

import functools
from collections import OrderedDict

import numpy as np
import torch

from harness.core.values import Value
from harness.interfaces.device import Job
from harness.lowering.toolchain_state import importing_toolchain
from harness.programs.pte import read_methods

with importing_toolchain():
    from executorch import exir
    from executorch.exir.passes import MemoryPlanningPass
    from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass

ONES = Value.of(np.ones((1, 4), np.float32))
EXAMPLE = (torch.ones(1, 4),)


def job_of(program, calls=(), data=None):
    count = len(calls) or 1
    specs = (tuple(value.spec for value in read_methods(program)["forward"].outputs),) * count
    return Job(program, ((ONES,),) * count, specs, 0, 120, tuple(calls), data or {})


def first_elements(execution):
    return [outputs[0].array.flat[0] for outputs in execution.output_sets]


class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.full((1, 4), 10.0))

    def forward(self, x):
        total = self.total + x
        self.total.copy_(total)
        return total * x


class Peek(Counter):
    def forward(self, x):
        return self.total * x


def _keeping_state(planning):
    return exir.ExecutorchBackendConfig(
        passes=[InitializedMutableBufferPass(["total"])], memory_planning_pass=planning
    )


@functools.cache
def counter(plan):
    """Counts up from 10 in `forward`. `peek` reads the count, and `size` is a constant."""
    planning = MemoryPlanningPass(
        share_mutable_buffers=plan == "shared",
        alloc_graph_input=plan != "unplanned_io",
        alloc_graph_output=plan != "unplanned_io",
    )
    methods = {"forward": Counter(), "peek": Peek()}
    exported = {name: torch.export.export(module, EXAMPLE) for name, module in methods.items()}
    edge = exir.to_edge(exported, constant_methods={"size": 4})
    return edge.to_executorch(_keeping_state(planning)).buffer


def two_arenas():
    """Two counters, each with a count of its own in the first arena and its sum in the second."""

    class SumsApart(MemoryPlanningPass):
        def run(self, graph_module, graph_signature=None):
            for node in graph_module.graph.nodes:
                if node.target == torch.ops.aten.add.out:
                    node.meta["spec"].mem_id = 2
            return super().run(graph_module, graph_signature)

    exported = {name: torch.export.export(Counter(), EXAMPLE) for name in ("forward", "twin")}
    program = exir.to_edge(exported).to_executorch(_keeping_state(SumsApart()))
    plans = program.executorch_program.execution_plan
    assert [len(plan.non_const_buffer_sizes) for plan in plans] == [3, 3]
    return program.buffer


@functools.cache
def with_data_files(backend, width=3):
    """Return two linear layers' program, the data file of each, and the output for `ONES`."""
    torch.manual_seed(width)
    layers = OrderedDict(first=torch.nn.Linear(4, width), second=torch.nn.Linear(width, 2))
    module = torch.nn.Sequential(layers).eval()
    exported = torch.export.export(module, EXAMPLE)

    def file_of(node):
        return "first" if "first" in node.target else "second"

    if backend == "portable":
        config = exir.ExecutorchBackendConfig(external_constants=file_of)
        program = exir.to_edge(exported).to_executorch(config)
    else:
        with importing_toolchain():
            from executorch.backends.xnnpack.partition import xnnpack_partitioner
            from executorch.exir.passes import external_constants_pass

        unlifted = exported.module(check_guards=False)
        external_constants_pass.delegate_external_constants_pass_unlifted(unlifted, file_of)
        program = exir.to_edge_transform_and_lower(
            torch.export.export(unlifted, EXAMPLE),
            partitioner=[xnnpack_partitioner.XnnpackPartitioner()],
        ).to_executorch()
    data = {name: bytes(content) for name, content in sorted(program._tensor_data.items())}
    return program.buffer, data, module(*EXAMPLE).detach().numpy()


def _arm_edge(module, samples, target, **options):
    with importing_toolchain():
        import executorch.kernels.quantized  # noqa: F401
        from executorch.backends.arm import ethosu, quantizer
        from executorch.backends.arm.quantizer import arm_quantizer
        from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
        from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    if target == "tosa_int":
        spec = TosaCompileSpec("TOSA-1.0+INT")
        annotator, partitioner = quantizer.TOSAQuantizer(spec), TOSAPartitioner(spec)
    else:
        spec = ethosu.EthosUCompileSpec("ethos-u55-128", **options)
        annotator, partitioner = quantizer.EthosUQuantizer(spec), ethosu.EthosUPartitioner(spec)
    annotator.set_global(
        arm_quantizer.get_symmetric_a16w8_quantization_config()
        if target == "u55_a16w8"
        else arm_quantizer.get_symmetric_quantization_config()
    )
    graph = torch.export.export(module, EXAMPLE).module(check_guards=False)
    prepared = prepare_pt2e(graph, annotator)
    for sample in samples:
        prepared(sample)
    for buffer in (buffer for name, buffer in prepared.named_buffers() if name == "total"):
        buffer.fill_(10)
    exported = torch.export.export(
        convert_pt2e(prepared, fold_quantize=not isinstance(module, Counter)), EXAMPLE
    )
    return exir.to_edge_transform_and_lower(exported, partitioner=[partitioner])


@functools.cache
def quantized_counter(target):
    """Return a counter whose arithmetic is delegated."""
    edge = _arm_edge(Counter(), [torch.ones(1, 4)] * 4, target)
    program = edge.to_executorch(_keeping_state(MemoryPlanningPass())).buffer
    assert read_methods(program)["forward"].delegate_calls
    return program


def integer_relu(target):
    """Return a ReLU that takes and returns integers, as firmware calls it."""
    with importing_toolchain():
        from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs

    edge = _arm_edge(torch.nn.ReLU(), [torch.tensor([[-1.0, 0, 0.5, 1]])], target)
    passes = [QuantizeInputs(edge, [0]), QuantizeOutputs(edge, [0])]
    return edge.transform(passes).to_executorch().buffer


def ethos_u_with_data_files():
    """Return a program that doubles its input, with its commands and weights in data files."""
    with importing_toolchain():
        from executorch.backends.arm.ethosu.compile_spec import VelaExternalBlockPlacements

    module = torch.nn.Linear(4, 4, bias=False).eval()
    module.weight.data = 2 * torch.eye(4)
    placements = VelaExternalBlockPlacements(cmd_data="commands", weight_data="weights")
    edge = _arm_edge(module, EXAMPLE, "u55", external_block_placements=placements)
    program = edge.to_executorch()
    return program.buffer, {name: bytes(data) for name, data in program._tensor_data.items()}


if __name__ == "__main__":
    from harness.targets.boards.small_program import PROGRAM_FILE

    class Sum(torch.nn.Module):
        def forward(self, x, y):
            return x + y

    terms = (torch.ones(4), torch.zeros(4))
    PROGRAM_FILE.write_bytes(exir.to_edge(torch.export.export(Sum(), terms)).to_executorch().buffer)
