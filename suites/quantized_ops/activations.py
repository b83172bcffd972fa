"""Activations and other functions of one operand."""

import torch
from torch.nn import functional as fn

from harness import Input
from harness.suites.quantized_ops.common import POSITIVE, ROWS, full, op

CASES = [
    op("sigmoid", "sigmoid", torch.sigmoid, Input((5, 24), low=-8, high=8), on_variants=True),
    op("tanh", "tanh", torch.tanh, ROWS),
    op("gelu", "gelu", fn.gelu, ROWS),
    op("leaky_relu", "leaky_relu", lambda x: fn.leaky_relu(x, 0.1), ROWS),
    op("exp", "exp", torch.exp, ROWS),
    op("rsqrt", "rsqrt", torch.rsqrt, POSITIVE),
    full("clamp", "clamp", lambda x: x.clamp(-0.7, 1.3), ROWS),
    full("elu", "elu", fn.elu, ROWS),
    op("elu_alpha", "elu", lambda x: fn.elu(x, 0.3), ROWS),
    full("expm1", "expm1", torch.expm1, Input((5, 24), low=-1, high=1.5)),
    full("erf", "erf", torch.erf, ROWS),
    full(
        "hardsigmoid", "hardsigmoid", fn.hardsigmoid, Input((5, 24), low=-4, high=5, edges=(-3, 3))
    ),
    full("hardswish", "hardswish", fn.hardswish, Input((5, 24), low=-4, high=5, edges=(-3, 3))),
    full("log", "log", torch.log, POSITIVE),
    full("reciprocal", "reciprocal", torch.reciprocal, POSITIVE),
    full("silu", "silu", fn.silu, ROWS),
    full("sqrt", "sqrt", torch.sqrt, POSITIVE),
    op("softmax", "softmax", lambda x: x.softmax(-1), Input((12, 10))),
    full("log_softmax", "log_softmax", lambda x: x.log_softmax(-1), Input((12, 10))),
]
