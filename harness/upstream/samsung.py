"""Samsung's tester. Without Samsung's compiler, the stages before the partitioner still run."""

import dataclasses
from typing import TYPE_CHECKING, Any, Self

from executorch.backends.samsung.quantizer import EnnQuantizer
from executorch.backends.samsung.quantizer import Precision as EnnPrecision
from executorch.backends.test.harness import Tester as BaseTester
from executorch.backends.test.harness.stages import Quantize

from harness.core.verdicts import Stage
from harness.interfaces.registry import load_target
from harness.interfaces.target import Target
from harness.targets import samsung_sdk
from harness.targets.boards.chipsets import compiled_for
from harness.upstream.front import Front
from harness.upstream.precision import Precision

__all__ = ["SamsungTester"]


class _WithoutCompiler(BaseTester):  # type: ignore[misc]
    """Takes the place of Samsung's tester, whose module imports the compiler."""

    def __init__(self, module: Any, example_inputs: Any, compile_specs: Any = None) -> None:
        super().__init__(module, example_inputs)
        self.compile_specs = compile_specs

    def quantize(
        self, quantize_stage: Any = None, cali_dataset: Any = None, checker_config: Any = None
    ) -> Any:
        __tracebackhide__ = True
        if checker_config:
            # Only Samsung's own stage runs the checker.
            self._case.end_without_compiler(Stage.QUANTIZE)
        if quantize_stage is None:
            quantizer = EnnQuantizer()
            quantizer.setup_quant_params(EnnPrecision.A8W8)
            quantize_stage = Quantize(
                quantizer, calibration_samples=cali_dataset, fold_quantize=False
            )
        return super().quantize(quantize_stage)


if TYPE_CHECKING or samsung_sdk.missing_compiler():
    _Samsungs = _WithoutCompiler
else:
    from executorch.backends.samsung.test.tester import SamsungTester as _Samsungs


class SamsungTester(Front, _Samsungs):
    """Samsung's `SamsungTester`. Its `compile_specs` choose the chipset."""

    def to_edge_transform_and_lower(self, *arguments: Any, **options: Any) -> Self:
        """Partition and compile. Without Samsung's compiler, the test ends here as `not_run`."""
        __tracebackhide__ = True
        self._case.end_without_compiler(Stage.PARTITION)
        super().to_edge_transform_and_lower(*arguments, **options)
        return self

    def _target_for(self, precision: Precision) -> Target:
        name = "exynos_fp16" if precision is Precision.FLOAT else "exynos_int8"
        target = load_target(name, self._settings.lab)
        chipset = compiled_for(b"".join(spec.value for spec in self.compile_specs or ()))
        return dataclasses.replace(
            target,
            settings={"chipset": chipset} if chipset else target.settings,
            # Samsung's own stages run here, so our back end's passes are not needed.
            missing=lambda: None,
        )
