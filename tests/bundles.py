"""Bundles made by hand, for tests that need no lowering."""

import numpy as np

from harness.core.values import Value
from harness.judging.bundle import Bundle, InputSet, OutputRule, Provenance, Reference
from harness.judging.compare import QParams
from harness.judging.rules import RULES, Bounded, DeepBounded

QPARAMS = QParams(0.05, -7)
PROVENANCE = Provenance("id", "suite", "case", "target", 0, {}, {"executorch": "1.6.0"})


def on_grid(steps):
    return (np.asarray(steps, np.float32) * np.float32(QPARAMS.scale)).astype(np.float32)


def random_outputs(rule, shape, seed, sets=3):
    random = np.random.default_rng(seed)
    if isinstance(RULES[rule], Bounded):
        return [random.normal(size=shape).astype(np.float32) for _ in range(sets)]
    reach = 20_000 if "16" in rule else 120
    return [on_grid(random.integers(-reach, reach, shape)) for _ in range(sets)]


def bundle_of(rule, outputs, *, float_model=None, graph=None, bound=1e-6, pytorch_error=1e-7):
    """With `graph`, the `outputs` are the TOSA graph's."""
    bounded = isinstance(RULES[rule], Bounded)
    sets = []
    for number, output in enumerate(outputs):
        references = {}
        if bounded:
            exact = output.astype(np.float64)
            references = {Reference.FLOAT64: exact, Reference.BOUND: np.abs(exact) * bound}
            if isinstance(RULES[rule], DeepBounded):
                rms = np.sqrt(np.square(exact).mean())
                references[Reference.PYTORCH_ERROR] = rms * pytorch_error
        elif output.dtype.kind == "f":
            references[Reference.FLOAT_MODEL] = (float_model or graph or outputs)[number]
        if graph is not None:
            references[Reference.PYTORCH_GRAPH] = graph[number]
        values = {name: (Value.of(np.asarray(array)),) for name, array in references.items()}
        sets.append(InputSet("random", True, (Value.of(output),), (Value.of(output),), values))
    qparams = QPARAMS if Reference.FLOAT_MODEL in sets[0].references else None
    tosa_rule = None if graph is None else "exact"
    return Bundle(b"program", tuple(sets), (OutputRule(rule, qparams),), PROVENANCE, tosa_rule)


def as_outputs(arrays):
    return [(Value.of(np.asarray(array)),) for array in arrays]
