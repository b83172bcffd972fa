"""Programs with state or with several methods. A scenario loads the program once for all calls."""

import torch

from harness import Call, Case, Input, suite
from harness.suites.stateful import (
    CHANNELS,
    WIDTH,
    Accumulator,
    Autoencoder,
    CachedAttention,
    LstmStep,
    RingBuffer,
    StreamingConv,
)

CHUNK, ROWS = Input((1, CHANNELS, 16)), Input((4, WIDTH))
FACTOR = Input((4, WIDTH), low=0.25, high=1)
PROMPT, TOKEN = Input((1, 4, WIDTH)), Input((1, 1, WIDTH))

# Back ends leave a write by index, or of a constant, to the CPU with the steps around it. So the
# cases that make one judge the values alone.
test_state = suite(
    [
        Case("streaming_conv", StreamingConv, [CHUNK], needs=["scenarios", "conv1d"], tier="smoke"),
        Case("ring_buffer", RingBuffer, [Input((1, WIDTH))], needs=["scenarios"], on_cpu="any"),
        Case(
            "ring_buffer_int64",
            lambda: RingBuffer(torch.int64),
            [Input((1, WIDTH))],
            needs=["scenarios"],
            on_cpu="any",
        ),
        Case(
            "lstm_step",
            LstmStep,
            [Input((2, WIDTH))],
            needs=["scenarios", "sigmoid", "tanh"],
            # XNNPACK has no operator that splits the gates.
            on_cpu=["split_with_sizes_copy"],
        ),
        Case(
            "kv_cache",
            CachedAttention,
            [PROMPT, torch.arange(4)],
            methods={"decode": [TOKEN, torch.tensor([4])]},
            calls=[
                Call("forward", [PROMPT, torch.arange(4)]),
                *(Call("decode", [TOKEN, torch.tensor([position])]) for position in range(4, 9)),
            ],
            needs=["scenarios", "bmm", "softmax"],
            on_cpu="any",
        ),
        Case(
            "two_methods_write",
            Accumulator,
            [ROWS],
            methods={"decay": [FACTOR]},
            needs=["scenarios", "add", "mul"],
        ),
        Case(
            "one_method_reads",
            Accumulator,
            [ROWS],
            methods={"peek": [ROWS]},
            needs=["scenarios", "add"],
        ),
        Case(
            "one_method_resets",
            Accumulator,
            [ROWS],
            methods={"reset": []},
            calls=[*[Call("forward", [ROWS])] * 2, Call("reset"), *[Call("forward", [ROWS])] * 2],
            needs=["scenarios", "add"],
            on_cpu="any",
        ),
        Case(
            "shared_weights", Autoencoder, [ROWS], methods={"encode": [ROWS]}, needs=["scenarios"]
        ),
    ]
)
