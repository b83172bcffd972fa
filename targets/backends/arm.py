"""Arm's back ends: TOSA, and Ethos-U, which is TOSA compiled on by Vela."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.quantizer import (
    EthosUQuantizer,
    TOSAQuantizer,
    get_symmetric_a16w8_quantization_config,
    get_symmetric_quantization_config,
)
from executorch.backends.arm.tosa.backend import TOSABackend
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner

from harness.graphs.rejections import RejectionListener
from harness.interfaces.backend import Backend, Rejection, TosaGraphs, joined_settings
from harness.interfaces.device import Device
from harness.judging.rules import EXACT
from harness.programs.ethos_u import read_ethos_u
from harness.programs.program import Delegate
from harness.targets.backends import sources
from harness.targets.backends.vela_inputs import VelaInputs
from harness.targets.devices.tosa_reference import TosaReference
from harness.targets.lab import NpuConfig


class _ArmBackend(Backend):
    """What Arm's back ends share, since Ethos-U's partitioner is built on TOSA's."""

    delegates = True

    def __init__(self) -> None:
        self._listener = RejectionListener(TOSAPartitioner.__module__)

    def partitioning(self) -> contextlib.AbstractContextManager[object]:
        """Return a context that collects the partitioner's reasons."""
        return self._listener.listening()

    def rejections(self) -> Sequence[Rejection]:
        """Return the partitioner's first reason for each node that it rejected."""
        return self._listener.rejections


class Tosa(_ArmBackend):
    """Lowers to TOSA graphs, in the integer or the floating-point profile."""

    def __init__(self, *, integer: bool) -> None:
        super().__init__()
        self._integer = integer
        self._spec = TosaCompileSpec(f"TOSA-1.0+{'INT' if integer else 'FP'}")

    def quantizer(self, per_channel: bool | None) -> Any | None:
        """Return the symmetric int8 quantizer, or None for the floating-point profile."""
        return _configured(TOSAQuantizer(self._spec), per_channel) if self._integer else None

    def partitioner(self) -> Any:
        """Return Arm's partitioner for this TOSA profile."""
        return TOSAPartitioner(self._spec)

    def source(self, per_channel: bool | None) -> str:
        """Return this set-up as Python source, with a `run` that uses the reference model."""
        return sources.tosa(integer=self._integer, per_channel=per_channel)


class EthosU(_ArmBackend):
    """Lowers for `npu` through Vela, with int16 activations if `wide_activations` is set."""

    def __init__(self, npu: NpuConfig, *, wide_activations: bool) -> None:
        super().__init__()
        self._npu = npu
        self._wide_activations = wide_activations
        self._spec = EthosUCompileSpec(
            npu.accelerator, system_config=npu.system_config, memory_mode=npu.memory_mode
        )
        self._vela_inputs = VelaInputs()

    def quantizer(self, per_channel: bool | None) -> Any:
        """Return the symmetric quantizer. Weights are per channel unless `per_channel` is False."""
        return _configured(EthosUQuantizer(self._spec), per_channel, self._wide_activations)

    def partitioner(self) -> Any:
        """Return Arm's partitioner for this NPU."""
        return EthosUPartitioner(self._spec)

    def source(self, per_channel: bool | None) -> str:
        """Return this set-up as Python source."""
        wide = self._wide_activations
        return sources.ethos_u(self._npu, wide_activations=wide, per_channel=per_channel)

    @contextlib.contextmanager
    def partitioning(self) -> Iterator[None]:
        """Also record the TOSA graph which Vela gets for each delegate."""
        with super().partitioning(), self._vela_inputs.watching():
            yield

    def compiled_settings(self, delegates: Sequence[Any]) -> Mapping[str, str | int]:
        """Return the NPU, memory mode and system config that `delegates` were compiled for."""
        ours = [delegate for delegate in delegates if delegate.backend_id == "EthosUBackend"]
        return joined_settings(map(_vela_settings, ours))

    def tosa_graphs(self, blobs: Collection[bytes]) -> TosaGraphs | None:
        """Return the TOSA graphs behind `blobs`, which the device must match exactly."""
        if not blobs:
            return None
        graphs = {blob: self._vela_inputs.graph_of(blob) for blob in blobs}
        return TosaGraphs(TosaReference(graphs), EXACT.name)

    def partitioner_for_probes(self, partitioner: Any) -> Any:
        """Stop at the TOSA graph, since Vela merges and drops the outputs that probes add."""
        if not isinstance(partitioner, EthosUPartitioner):
            return partitioner
        spec = TOSABackend.filter_tosa_compile_specs(partitioner.compile_spec)
        # Or the probed graph would overwrite the files that a user asked for.
        spec.dump_intermediate_artifacts_to(None)
        return TOSAPartitioner(spec, partitioner.additional_checks)

    def device_for_probes(self) -> Device:
        """Return the TOSA reference model."""
        return TosaReference()


def _vela_settings(lowered: Any) -> Mapping[str, str]:
    specs = {spec.key: spec.value for spec in lowered.compile_specs}
    return read_ethos_u(Delegate(lowered.backend_id, lowered.processed_bytes, specs), {}).settings


def _configured(quantizer: Any, per_channel: bool | None, wide_activations: bool = False) -> Any:
    make_config = (
        get_symmetric_a16w8_quantization_config
        if wide_activations
        else get_symmetric_quantization_config
    )
    quantizer.set_global(make_config(is_per_channel=per_channel is not False))
    return quantizer
