"""Samsung's tester. Without Samsung's compiler, the stages before the partitioner still run.

It extends ExecuTorch's base tester, since Samsung's own imports the compiler and torchaudio.
"""

import copy
import dataclasses
from typing import Any, Self

from executorch.backends.test.harness import stages

from harness.core.errors import UsageError
from harness.interfaces.backend import Backend
from harness.interfaces.registry import load_target
from harness.interfaces.target import Target
from harness.targets import samsung_sdk
from harness.targets.boards.chipsets import compiled_for
from harness.upstream.front import Front
from harness.upstream.precision import Precision

__all__ = ["SamsungTester"]


class _ToEdgeTransformAndLower(stages.ToEdgeTransformAndLower):  # type: ignore[misc]
    """Lowers a copy of the exported program, after Samsung's passes where ExecuTorch has them."""

    def __init__(self, backend: Backend, partitioner: Any, config: Any) -> None:
        super().__init__(edge_compile_config=config or backend.edge_config())
        self.partitioners = [partitioner]
        self._backend = backend

    def run(self, artifact: Any, inputs: Any = None, generate_etrecord: bool = False) -> None:
        exported = copy.deepcopy(artifact)
        if not samsung_sdk.missing_passes():
            exported = self._backend.before_edge(exported)
        super().run(exported, inputs, generate_etrecord)


class SamsungTester(Front):
    """Samsung's `SamsungTester`. Its `compile_specs` choose the chipset, or else the lab does."""

    def __init__(self, module: Any, example_inputs: Any, compile_specs: Any = None) -> None:
        self.compile_specs = compile_specs
        super().__init__(module, example_inputs)

    def quantize(
        self, quantize_stage: Any = None, cali_dataset: Any = None, checker_config: Any = None
    ) -> Self:
        """Run `quantize_stage`, or else quantize to int8, calibrating on any `cali_dataset`.

        Raises:
            UsageError: `checker_config` is given.
        """
        __tracebackhide__ = True
        if checker_config is not None:
            raise UsageError(
                "etconform cannot honour checker_config, which only Samsung's own Quantize stage "
                "runs. Give it to that stage, and pass the stage to quantize"
            )
        if quantize_stage is None:
            backend = self._target_for(Precision.INT8).load_backend()
            quantize_stage = stages.Quantize(
                backend.quantizer(None),
                calibration_samples=cali_dataset,
                fold_quantize=backend.folds_weights,
            )
        super().quantize(quantize_stage)
        return self

    def to_edge_transform_and_lower(
        self, edge_compile_config: Any = None, generate_etrecord: bool = False
    ) -> Self:
        """Partition and compile. Without Samsung's compiler, the test ends here as `not_run`."""
        __tracebackhide__ = True
        backend = self._case.require_compiler()
        from executorch.backends.samsung.partition.enn_partitioner import EnnPartitioner

        specs = self.compile_specs
        partitioner = backend.partitioner() if specs is None else EnnPartitioner(specs)
        stage = _ToEdgeTransformAndLower(backend, partitioner, edge_compile_config)
        super().to_edge_transform_and_lower(stage, generate_etrecord)
        return self

    def _target_for(self, precision: Precision) -> Target:
        name = "exynos_fp16" if precision is Precision.FLOAT else "exynos_int8"
        target = load_target(name, self._settings.lab)
        chipset = compiled_for(b"".join(spec.value for spec in self.compile_specs or ()))
        return dataclasses.replace(
            target,
            settings={"chipset": chipset} if chipset else target.settings,
            # Samsung's tests in ExecuTorch 1.5 do without the passes that our own cases need.
            missing=lambda: None,
        )
