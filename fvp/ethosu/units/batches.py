"""Runs the thousands of tiny copies that make up a U55 transpose as one array operation."""

import numpy as np

from fvp.ethosu.errors import EmulatorError
from fvp.ethosu.memory import Strided
from fvp.ethosu.operations import CopyBatch, FeatureMap, Pool, Tiled
from fvp.ethosu.state import State
from fvp.ethosu.units.output import finished_values


def copy_at_once(batch: CopyBatch, state: State) -> bool:
    """Run all the copies of `batch` together, and return whether that was possible.

    It is not if one may read what another writes, or if one of them is faulty. Nothing is then
    written, and the caller must run them one by one.
    """
    ifm, output = batch.first.ifm, batch.first.output
    assert ifm is not None and output is not None
    sources, destinations = np.array(batch.sources), np.array(batch.destinations)
    height, width, channels = ifm.shape
    try:
        source = state.memory.view(at_every_address(ifm, batch.sources))
        destination = state.memory.view(
            at_every_address(output.ofm, batch.destinations), writing=True
        )
        if np.may_share_memory(source, destination):
            return False
        state.reserve((len(sources) * height, width, channels))
        values = source[sources - sources.min()].astype(np.int64) - ifm.zero_point
        results = finished_values(values, output, state)
    except EmulatorError:
        return False
    destination[destinations - destinations.min()] = results.astype(destination.dtype)
    return True


def at_every_address(feature_map: FeatureMap, addresses: list[int]) -> Strided:
    """Return the map as it would lie at each byte from the lowest address to the highest."""
    shape, element, _, storage = feature_map
    assert isinstance(storage, Tiled)
    lowest = min(addresses)
    strides = (1, storage.stride_y, storage.stride_x, element.bits // 8)
    return Strided(storage.region, lowest, element, (max(addresses) - lowest + 1, *shape), strides)


def one_copy(batch: CopyBatch, number: int) -> Pool:
    """Return copy `number` of `batch` as a pool of its own."""
    ifm, output = batch.first.ifm, batch.first.output
    assert ifm is not None and output is not None
    return batch.first._replace(
        ifm=_moved(ifm, batch.sources[number]),
        output=output._replace(ofm=_moved(output.ofm, batch.destinations[number])),
    )


def _moved(feature_map: FeatureMap, address: int) -> FeatureMap:
    storage = feature_map.storage
    assert isinstance(storage, Tiled)
    tiles = (storage.tiles[0]._replace(address=address),)
    return feature_map._replace(storage=storage._replace(tiles=tiles))
