"""Reproduces a defect of ExecuTorch.

With 4-bit weights and an odd number of input channels, a dynamically quantized linear layer gets
the second row wrong.
"""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import (
    XNNPACKQuantizer,
    get_symmetric_quantization_config,
)
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

torch.manual_seed(0)
layer = torch.nn.Linear(7, 4, bias=False).eval().requires_grad_(False)
# Equal rows, so that a scale for each row is also the scale for the whole input.
inputs = (torch.randn(7).repeat(2, 1),)
config = get_symmetric_quantization_config(
    is_per_channel=True, is_dynamic=True, weight_qmin=-8, weight_qmax=7
)
observed = prepare_pt2e(
    torch.export.export(layer, inputs).module(), XNNPACKQuantizer().set_global(config)
)
observed(*inputs)
model = convert_pt2e(observed)
expected = model(*inputs)
print("PyTorch:   ", expected)

exported = torch.export.export(model, inputs)
edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
program = Runtime.get().load_program(edge.to_executorch().buffer)
(found,) = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected, rtol=0, atol=0.02)
