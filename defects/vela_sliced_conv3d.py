"""Vela reads the planes of a sliced 3-D convolution as if they had only the slice's rows.

The stride leaves the fifth row unused, so ExecuTorch slices it off. The second plane is then read
from four rows after the first, where it starts after five.
"""

import os
import re
import sys
import tempfile

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import EthosUQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

model, inputs = torch.nn.Conv3d(3, 4, (2, 2, 3), stride=2), (torch.randn(1, 3, 2, 5, 7),)
spec = EthosUCompileSpec("ethos-u85-128", extra_flags=["--verbose-register-command-stream"])
quantizer = EthosUQuantizer(spec)
quantizer.set_global(get_symmetric_quantization_config())
observed = prepare_pt2e(torch.export.export(model, inputs).module(check_guards=False), quantizer)
observed(*inputs)
exported = torch.export.export(convert_pt2e(observed), inputs)

# Vela prints its commands from C++.
with tempfile.TemporaryFile("w+") as printed:
    terminal = os.dup(1)
    os.dup2(printed.fileno(), 1)
    to_edge_transform_and_lower(exported, partitioner=[EthosUPartitioner(spec)])
    sys.stdout.flush()
    os.dup2(terminal, 1)
    printed.seek(0)
    commands = printed.read()

first, second = commands.split("NPU_OP_CONV")[:2]
start, next_start, row = (
    int(re.findall(rf"NPU_SET_{register} .* addr = (\w+)", text)[-1], 16)
    for register, text in (("IFM_BASE0", first), ("IFM_BASE0", second), ("IFM_STRIDE_Y", first))
)
print("Rows from one plane to the next:", (next_start - start) / row)
sys.exit(next_start - start != 5 * row)
