"""What `networks.py` measures: a network on a target, and the faults that are planted in it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass(frozen=True)
class Plant:
    """A fault in one layer.

    Attributes:
        module: The path of the layer, which `first_departure` must give.
        fault: What is wrong there.
        passes: Given to `run_passes` after `export`, so that the references stay sound.
    """

    module: str
    fault: str
    passes: Sequence[Any]


@dataclass(frozen=True)
class Subject:
    """One network on one target.

    Attributes:
        name: The network's.
        target: Where it runs.
        make: Builds the network.
        inputs: Makes its arguments from a seed.
        plant: Takes the network, its arguments and a seed, and makes a fault.
        plant_seeds: One for each fault to plant.
        calibration_seeds: Those of the inputs to calibrate on.
        options: Further arguments for the Tester.
    """

    name: str
    target: str
    make: Callable[[], torch.nn.Module]
    inputs: Callable[[int], Any]
    plant: Callable[[torch.nn.Module, Any, int], Plant]
    plant_seeds: Sequence[int] = ()
    calibration_seeds: Sequence[int] = range(4)
    options: dict[str, Any] = field(default_factory=dict)
