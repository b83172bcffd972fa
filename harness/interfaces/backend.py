"""The lowering half of a target."""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from harness.interfaces.device import Device


@dataclass(frozen=True)
class TosaGraphs:
    """The TOSA graphs that a program's delegates were compiled from."""

    # Runs the program with the reference model in place of each delegate. It must pickle.
    device: Device
    # The rule that holds the real device to it.
    rule: str


class Backend:
    """As it stands, it neither quantizes nor delegates. Each case gets a new instance."""

    delegates = False
    # Whether convert_pt2e stores the weights quantized, or leaves a quantize step after each.
    folds_weights = True
    # Whether its device rounds float32 values to float16, though the graph does not say so.
    computes_in_half = False

    def quantizer(self, per_channel: bool | None) -> Any | None:
        """`per_channel` is for the weights; None leaves the choice to the back end."""
        return None

    def prune_quantizer_patterns(self, quantizer: Any, operators: Collection[str]) -> str | None:
        """May spare its quantizer work that cannot change this graph. Names the shortcut taken."""
        return None

    def before_edge(self, exported: Any) -> Any:
        """The exported program after the passes that the back end runs ahead of to_edge."""
        return exported

    def missing_compiler(self) -> str | None:
        """What `partitioner` lacks, and how to get it. The stages before it still run."""
        return None

    def partitioner(self) -> Any | None:
        return None

    def edge_config(self) -> Any | None:
        return None

    def source(self, per_channel: bool | None) -> str | None:
        """Python that sets `quantizer` and `partitioner` without etconform, for a reproducer.

        It may define `run(edge, inputs)`, where a script can stand in for the device.
        """
        return None

    def warm_up(self) -> None:
        """Fills caches in the process that cases are forked from. Must not run a compiler."""

    def partitioning(self) -> contextlib.AbstractContextManager[object]:
        """Held while the delegates are compiled."""
        return contextlib.nullcontext()

    def compiled_settings(self, delegates: Sequence[Any]) -> Mapping[str, str | int]:
        """Reads from a program's lowered modules what `Target.settings` only asked for."""
        return {}

    def tosa_graphs(self, blobs: Collection[bytes]) -> TosaGraphs | None:
        """For the delegates' `blobs`."""
        return None


def joined_settings(settings: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Makes one table of several delegates' settings. Values that differ are all listed."""
    tables = list(settings)
    names = dict.fromkeys(name for table in tables for name in table)
    return {name: ", ".join(dict.fromkeys(table[name] for table in tables)) for name in names}
