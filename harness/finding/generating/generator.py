"""Generates seeded cases with Hypothesis: short chains of layers, in any layout and dtype."""

import contextlib
import itertools
import random
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import hypothesis
import torch
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from harness.core.settings import mixed_seed
from harness.finding.generating.drafts import DoesNotFit, Draft
from harness.finding.generating.layers import CHANNELS, ON_ANY_DTYPE, ON_FLOATS
from harness.finding.graph_form.graph import Graph

_OTHER_FLOATS = ("float16", "bfloat16", "float64")
_INTEGERS = ("int32", "int64", "int16", "int8", "uint8")
_TRIES_FOR_A_LAYER = 8
# Hypothesis begins with its simplest examples and then mutates earlier ones, so neighbours are
# alike. A draw costs a thousandth of a lowering, so most are thrown away.
_DRAWN, _KEPT = 120, 15


@dataclass(frozen=True)
class GeneratedCase:
    """A generated graph, with the granularity to quantize its weights at."""

    graph: Graph
    per_channel: bool | None


def generate(seed: int, offers: Callable[[str], bool], quantizes: bool) -> Iterator[GeneratedCase]:
    """Yield cases without repeats, until no new one comes.

    Args:
        seed: The same seed gives the same cases.
        offers: Says whether the target has a feature, such as `conv2d` or `dtype_int32`.
        quantizes: Whether the target has a quantizer, which limits the dtypes.
    """
    seen: set[str] = set()
    for batch in itertools.count():
        batch_seed = mixed_seed(seed, "explore", str(batch))
        drawn = {repr(case): case for case in _draw(_cases(offers, quantizes), batch_seed)}
        fresh = [key for key, case in drawn.items() if key not in seen and case.graph.calls]
        if not fresh:
            return
        for key in random.Random(batch_seed).sample(fresh, min(_KEPT, len(fresh))):
            seen.add(key)
            yield drawn[key]


def _draw(strategy: st.SearchStrategy[GeneratedCase], seed: int) -> list[GeneratedCase]:
    drawn: list[GeneratedCase] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=_DRAWN,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def collect(case: GeneratedCase) -> None:
        drawn.append(case)

    # It would otherwise leave a folder of its own in the user's.
    with tempfile.TemporaryDirectory() as home:
        set_hypothesis_home_dir(home)
        try:
            collect()
        finally:
            set_hypothesis_home_dir(None)
    return drawn


@st.composite
def _cases(draw: st.DrawFn, offers: Callable[[str], bool], quantizes: bool) -> GeneratedCase:
    # A quantizer takes float32, and passes int32 by.
    others = ("int32",) if quantizes else (*_OTHER_FLOATS, *_INTEGERS)
    offered = [name for name in others if offers(f"dtype_{name}")]
    names = [*["float32"] * (12 if quantizes else 2 * len(offered) or 1), *offered]
    d = Draft(draw, offers, getattr(torch, names[draw(st.sampled_from(range(len(names))))]))

    rank = d.pick(4, 4, 4, 4, 4, 4, 3, 3, 2, 1)
    sizes = [d.pick(1, 1, 2, 3), d.among(CHANNELS), d.among(range(1, 21)), d.among(range(1, 21))]
    value = d.input(sizes[:rank] if rank > 1 else sizes[1:2])
    layers = ON_FLOATS if d.dtype.is_floating_point else ON_ANY_DTYPE
    for _ in range(d.pick(1, 1, 2, 2, 3, 4)):
        for _ in range(_TRIES_FOR_A_LAYER):
            with contextlib.suppress(DoesNotFit):
                value = d.among(layers)(d, value)
                break

    graph = d.graph(value, seed=d.among(range(10)))
    has_weights = any(leaf.role == "parameter" for leaf in graph.leaves)
    has_choice = quantizes and has_weights and offers("per_tensor_weights")
    return GeneratedCase(graph, d.pick(True, False) if has_choice else None)
