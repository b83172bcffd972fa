"""Seeded random graphs agree bit for bit with the TOSA reference model."""

import contextlib

import pytest

from tests.fvp.ethosu.layers import LAYERS
from tests.fvp.ethosu.random_graphs import random_graph
from tests.fvp.ethosu.toolchain import CONFIGURATIONS, Refused, assert_bit_exact

SEEDS = 60
# These meet the block dependency that Vela sets too large (see test_vela_defects.py).
RACING = {("u85-256-Sram_Only", 32)}
EACH_LAYER = [(family, layer) for family, layers in LAYERS.items() for layer in layers]


def count_compiled(cases):
    """Vela has limits, such as the U55's strides, and refuses some of the graphs."""
    compiled = 0
    for configuration, seed, layer in cases:
        graph, options = random_graph(configuration, seed, layer)
        with contextlib.suppress(Refused):
            assert_bit_exact(graph, configuration, options)
            compiled += 1
    return compiled


@pytest.mark.parametrize("configuration", CONFIGURATIONS, ids=str)
def test_chains_of_layers(configuration):
    seeds = [seed for seed in range(SEEDS) if (str(configuration), seed) not in RACING]
    assert count_compiled((configuration, seed, None) for seed in seeds) > 2 * SEEDS / 3


@pytest.mark.parametrize(
    ("family", "layer"), EACH_LAYER, ids=[f"{name}-{layer.__name__}" for name, layer in EACH_LAYER]
)
def test_one_layer(family, layer):
    configurations = [config for config in CONFIGURATIONS if config.family == family]
    cases = [(config, seed, layer) for config in configurations for seed in range(2)]
    assert count_compiled(cases) >= 3
