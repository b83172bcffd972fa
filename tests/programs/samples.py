"""Writes the sample programs, as a user's own export script would. It does not use etconform.

Run `python -m tests.programs.samples` to write them again.
"""

import copy
import warnings
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from tests.programs.models import Counter, converted_net, net

FOLDER = Path(__file__).parent / "files"


def save(name, program):
    (FOLDER / f"{name}.pte").write_bytes(program.buffer)
    return program


def lower(module, inputs, partitioner=None, **options):
    exported = torch.export.export(module, inputs)
    partitioners = [partitioner] if partitioner else None
    return to_edge_transform_and_lower(exported, partitioner=partitioners, **options)


def floats():
    from executorch.exir.passes.external_constants_pass import (
        delegate_external_constants_pass_unlifted,
    )

    module, (x,) = net()
    np.save(FOLDER / "x.npy", x)
    np.save(FOLDER / "y.npy", module(x))
    save("cpu", lower(module, (x,), constant_methods={"classes": 10}).to_executorch())
    save("xnnpack", lower(module, (x,), XnnpackPartitioner()).to_executorch())
    external = lower(module, (x,)).to_executorch(ExecutorchBackendConfig(external_constants=True))
    save("cpu_data", external).write_tensor_data_to_file(str(FOLDER))
    (FOLDER / "_default_external_constant.ptd").rename(FOLDER / "cpu_data.ptd")
    # The tags are lost on a module whose name is a number.
    named = torch.nn.Sequential(OrderedDict(zip("abc", module, strict=True)))
    tagged = torch.export.export(named, (x,)).module(check_guards=False)
    delegate_external_constants_pass_unlifted(tagged, lambda node: "xnnpack_data")
    program = lower(tagged, (x,), XnnpackPartitioner()).to_executorch()
    save("xnnpack_data", program).write_tensor_data_to_file(str(FOLDER))


def quantized():
    from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
    from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config

    converted, (x,) = converted_net()
    np.save(FOLDER / "y_xnnpack_int8.npy", converted(x))
    save("xnnpack_int8", lower(converted, (x,), XnnpackPartitioner()).to_executorch())

    spec = EthosUCompileSpec("ethos-u55-64", "Ethos_U55_Deep_Embedded", "Sram_Only")
    quantizer = EthosUQuantizer(spec)
    quantizer.set_global(get_symmetric_quantization_config())
    prepared = prepare_pt2e(
        torch.export.export(net()[0], (x,)).module(check_guards=False), quantizer
    )
    prepared(x)
    converted = convert_pt2e(prepared)
    np.save(FOLDER / "y_u55.npy", converted(x))
    save("u55", lower(converted, (x,), EthosUPartitioner(spec)).to_executorch())
    edge = lower(converted, (x,), EthosUPartitioner(spec))
    edge = edge.transform([QuantizeInputs(edge, [0]), QuantizeOutputs(edge, [0])])
    save("u55_int8_io", edge.to_executorch())


def stateful():
    from executorch.devtools import BundledProgram
    from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
    from executorch.devtools.bundled_program.serialize import (
        serialize_from_bundled_program_to_flatbuffer,
    )

    module, x = Counter(), torch.arange(1.0, 5.0)
    save("uninitialized", lower(copy.deepcopy(module), (x,)).to_executorch())

    class Peek(Counter):
        forward = Counter.peek

    programs = {
        "forward": torch.export.export(Counter(), (x,)),
        "peek": torch.export.export(Peek(), (x,)),
    }
    config = ExecutorchBackendConfig(
        passes=[InitializedMutableBufferPass(["total"])],
        memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=True),
        emit_mutable_buffer_names=True,
    )
    program = save("counter", to_edge_transform_and_lower(programs).to_executorch(config))
    suites = [
        MethodTestSuite(name, [MethodTestCase([x * n], [method(x * n)]) for n in (1, 2)])
        for name, method in (("forward", module), ("peek", module.peek))
    ]
    bundled = serialize_from_bundled_program_to_flatbuffer(BundledProgram(program, suites))
    (FOLDER / "counter.bpte").write_bytes(bundled)


if __name__ == "__main__":
    import executorch.kernels.quantized  # noqa: F401

    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    with torch.no_grad():
        floats()
        quantized()
        stateful()
