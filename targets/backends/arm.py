"""Arm's back ends: TOSA, and Ethos-U, which is TOSA compiled on by Vela."""

import contextlib
import importlib
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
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

from harness.core.verdicts import Failure
from harness.graphs.rejections import RejectionListener
from harness.interfaces.backend import Backend, Estimates, Rejection, TosaGraphs, joined_settings
from harness.interfaces.device import Device
from harness.judging.rules import EXACT
from harness.programs.delegates import ETHOS_U
from harness.programs.ethos_u import read_ethos_u
from harness.programs.program import Delegate
from harness.targets.backends import arm_operators, sources
from harness.targets.backends.tosa_modules import modules_of
from harness.targets.backends.vela_debug import VelaRun, summed, vela_reports
from harness.targets.backends.vela_inputs import VelaInputs
from harness.targets.devices.ethosu_trace import DelegateMap, EthosUTracer
from harness.targets.devices.tosa_reference import TosaReference
from harness.targets.lab import NpuConfig


class _ArmBackend(Backend):
    """What Arm's back ends share, since Ethos-U's partitioner is built on TOSA's."""

    delegates = True
    _spec: Any

    def __init__(self) -> None:
        self._listener = RejectionListener(TOSAPartitioner.__module__)

    def partitioning(self) -> contextlib.AbstractContextManager[object]:
        """Return a context that collects the partitioner's reasons."""
        return self._listener.listening()

    def declared_operators(self) -> Collection[str]:
        """Return the operators that Arm's partitioner declares for this TOSA specification."""
        return arm_operators.declared_operators(self._spec.tosa_spec)

    def rejections(self) -> Sequence[Rejection]:
        """Return the partitioner's first reason for each node that it rejected."""
        return self._listener.rejections


class Tosa(_ArmBackend):
    """Lowers to TOSA graphs, in the integer or the floating-point profile."""

    # The reference model does, and it is this back end's device.
    tanh_from_exponentials = True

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
            npu.accelerator,
            system_config=npu.system_config,
            memory_mode=npu.memory_mode,
            **npu.config_arguments,
        )
        self._vela_inputs = VelaInputs()
        self._uses_own_spec = False
        self._maps: dict[bytes, DelegateMap] = {}

    def warm_up(self) -> None:
        """Import Vela. ExecuTorch would swallow its ImportError, and fail to lower instead."""
        importlib.import_module("ethosu.vela.vela")

    def quantizer(self, per_channel: bool | None) -> Any:
        """Return the symmetric quantizer. Weights are per channel unless `per_channel` is False."""
        return _configured(EthosUQuantizer(self._spec), per_channel, self._wide_activations)

    def partitioner(self) -> Any:
        """Return Arm's partitioner for this NPU."""
        self._uses_own_spec = True
        return EthosUPartitioner(self._spec)

    def source(self, per_channel: bool | None) -> str:
        """Return this set-up as Python source."""
        wide = self._wide_activations
        return sources.ethos_u(self._npu, wide_activations=wide, per_channel=per_channel)

    @contextlib.contextmanager
    def partitioning(self) -> Iterator[None]:
        """Also record the TOSA graph which Vela gets for each delegate."""
        with super().partitioning(), self._vela_inputs.watching(), self._beside_config_ini():
            yield

    def compiled_settings(self, delegates: Sequence[Any]) -> Mapping[str, str | int]:
        """Return the NPU, memory mode and system config that `delegates` were compiled for."""
        ours = [delegate for delegate in delegates if delegate.backend_id == ETHOS_U]
        settings = joined_settings(map(_vela_settings, ours))
        if self._npu.config_ini is not None and not self._uses_own_spec:
            settings["config_ini"] = "the partitioner's own"
        return settings

    def estimates(self, delegates: Sequence[Any]) -> Estimates | None:
        """Return Vela's estimates for `delegates`, and keep what tracing a failure will need."""
        ours = [delegate for delegate in delegates if delegate.backend_id == ETHOS_U]
        blobs = [bytes(delegate.processed_bytes) for delegate in ours]
        try:
            inputs = list(map(self._vela_inputs.input_of, blobs))
        except Failure:
            # `tosa_graphs` reports this, if the program is to be run.
            return None
        runs = [
            VelaRun(given.graph, _specs(delegate)["compile_flags"].decode().split(), given.stream)
            for delegate, given in zip(ours, inputs, strict=True)
        ]
        with self._beside_config_ini():
            reports = vela_reports(runs) if runs else None
        if reports is None:
            return None
        modules = [
            modules_of(given.nodes, delegate.original_module.graph)
            for delegate, given in zip(ours, inputs, strict=True)
        ]
        for blob, run, report, own in zip(blobs, runs, reports, modules, strict=True):
            # Equal delegates cannot be told apart when they run, so neither one's modules hold.
            names = {} if blobs.count(blob) > 1 else own
            self._maps[blob] = DelegateMap(run.graph, report.operations, names)
        return summed(zip(reports, modules, strict=True))

    def tosa_graphs(self, blobs: Collection[bytes]) -> TosaGraphs | None:
        """Return the TOSA graphs behind `blobs`, which the device must match exactly."""
        if not blobs:
            return None
        graphs = {blob: self._vela_inputs.input_of(blob).graph for blob in blobs}
        tracer = EthosUTracer(self._maps) if self._maps else None
        return TosaGraphs(TosaReference(graphs), EXACT.name, tracer)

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

    @contextlib.contextmanager
    def _beside_config_ini(self) -> Iterator[None]:
        """Work in a folder with a copy of the lab's config file, if the compile spec names it.

        ExecuTorch stores Vela's arguments in the program, so they must hold no path.
        """
        if (config := self._npu.config_ini) is None or not self._uses_own_spec:
            yield
            return
        with tempfile.TemporaryDirectory(prefix="etconform-") as folder, contextlib.chdir(folder):
            Path(config.name).write_text(config.text, encoding="utf-8")
            yield


def _specs(lowered: Any) -> dict[str, bytes]:
    return {spec.key: bytes(spec.value) for spec in lowered.compile_specs}


def _vela_settings(lowered: Any) -> Mapping[str, str]:
    delegate = Delegate(lowered.backend_id, lowered.processed_bytes, _specs(lowered))
    return read_ethos_u(delegate, {}).settings


def _configured(quantizer: Any, per_channel: bool | None, wide_activations: bool = False) -> Any:
    make_config = (
        get_symmetric_a16w8_quantization_config
        if wide_activations
        else get_symmetric_quantization_config
    )
    quantizer.set_global(make_config(is_per_channel=per_channel is not False))
    return quantizer
