"""The quantizer divides by zero on a convolution without input channels."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from torch.utils._pytree import tree_leaves
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(4, 0, 3))

    def forward(self, x):
        return torch.conv1d(x, self.weight)


model = Model().eval().requires_grad_(False)
inputs = (torch.ones(2, 0, 7),)
exported = torch.export.export(model, inputs)
expected = tree_leaves(model(*inputs))
print("PyTorch:   ", expected)

config = xnnpack_quantizer.get_symmetric_quantization_config()
quantizer = xnnpack_quantizer.XNNPACKQuantizer().set_global(config)
observed = prepare_pt2e(exported.module(check_guards=False), quantizer)
observed(*inputs)
exported = torch.export.export(convert_pt2e(observed), inputs)
edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
program = Runtime.get().load_program(edge.to_executorch().buffer)
found = program.load_method("forward").execute(inputs)
print("ExecuTorch:", found)
torch.testing.assert_close(found, expected)
