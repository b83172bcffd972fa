"""Arm's tester and test pipelines, and its stage objects under the names that Arm gives them."""

import dataclasses
import types
from typing import Any, Self

from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.test.tester import arm_tester, test_pipeline
from executorch.backends.arm.test.tester.arm_tester import (
    Partition,
    RunPasses,
    Serialize,
    ToEdgeTransformAndLower,
    ToExecutorch,
)
from executorch.backends.arm.test.tester.quantize import ArmQuantize
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.test.harness.stages import StageType

from harness.core.errors import UsageError
from harness.core.settings import Settings, parse_deadline
from harness.interfaces.registry import load_target
from harness.interfaces.target import Target
from harness.targets.catalogue import ethos_u_for
from harness.targets.lab import NpuConfig
from harness.upstream.front import Front
from harness.upstream.precision import Precision

__all__ = [
    "ArmQuantize",
    "ArmTester",
    "EthosU55PipelineINT",
    "EthosU65PipelineINT",
    "EthosU85PipelineINT",
    "OpNotSupportedPipeline",
    "Partition",
    "PassPipeline",
    "QuantizationPipeline",
    "RunPasses",
    "Serialize",
    "StageType",
    "ToEdgeTransformAndLower",
    "ToExecutorch",
    "TosaPipelineFP",
    "TosaPipelineINT",
    "TransformAnnotationPassPipeline",
    "VgfPipeline",
]

# Arm's default for `timeout`, which says nothing of the test.
_DEFAULT_TIMEOUT = 600


class ArmTester(Front, arm_tester.ArmTester):  # type: ignore[misc]
    """Arm's `ArmTester`. Its `compile_spec` chooses the target, and an Ethos-U's settings.

    Raises:
        UsageError: The compile spec is for neither TOSA nor an Ethos-U, or `tosa_ref_model_path`
            is given.
    """

    def __init__(
        self,
        model: Any,
        example_inputs: Any,
        compile_spec: Any,
        tosa_ref_model_path: str | None = None,
        *arguments: Any,
        **options: Any,
    ) -> None:
        if not isinstance(compile_spec, EthosUCompileSpec | TosaCompileSpec):
            raise UsageError(
                f"etconform has no target for a {type(compile_spec).__name__}. Give a "
                "TosaCompileSpec or an EthosUCompileSpec, or keep Arm's tester for this test"
            )
        if tosa_ref_model_path is not None:
            raise UsageError(
                "etconform runs the installed TOSA reference model, so it cannot honour "
                "tosa_ref_model_path. Leave it out"
            )
        super().__init__(model, example_inputs, compile_spec, None, *arguments, **options)

    def check_dtype_count(self, *arguments: Any, **options: Any) -> Self:
        """Require the TOSA graphs to hold each operator, in each dtype, as often as is given."""
        return self._checked(super().check_dtype_count, *arguments, **options)

    def check_quantization_annotation(self, *arguments: Any, **options: Any) -> Self:
        """Require the quantizer to have annotated the graph as is given."""
        return self._checked(super().check_quantization_annotation, *arguments, **options)

    def run_method_and_compare_outputs(
        self, stage: Any = None, inputs: Any = None, *arguments: Any, **options: Any
    ) -> Self:
        """Run and judge the program, as `Front` does. The inputs may come in place of `stage`."""
        __tracebackhide__ = True
        if inputs is None and isinstance(stage, tuple):
            stage, inputs = None, stage
        return super().run_method_and_compare_outputs(stage, inputs, *arguments, **options)

    def _runs_program(self, stage: Any, options: dict[str, Any]) -> bool:
        if options.get("run_eager_mode") or not super()._runs_program(stage, options):
            return False
        is_quantized = self._stages[StageType.QUANTIZE] is not None
        reference = StageType.QUANTIZE if is_quantized else StageType.INITIAL_MODEL
        usual = {"run_eager_mode": False, "compare_outputs": True}
        for name, value in (usual | {"reference_stage_type": reference}).items():
            if options.get(name) == value:
                del options[name]
        return True

    def _own_settings(self, settings: Settings) -> Settings:
        if self.timeout == _DEFAULT_TIMEOUT:
            return settings
        return dataclasses.replace(settings, deadline=parse_deadline(str(self.timeout)))

    def _target_for(self, precision: Precision) -> Target:
        spec, lab = self.compile_spec, self._settings.lab
        if isinstance(spec, EthosUCompileSpec):
            return ethos_u_for(_npu_of(spec), lab, wide=precision is Precision.INT16)
        tosa = spec.tosa_spec
        is_float = tosa.support_float() and (
            precision is Precision.FLOAT or not tosa.support_integer()
        )
        target = load_target("tosa_fp" if is_float else "tosa_int", lab)
        return dataclasses.replace(target, settings={"tosa": str(tosa)})


def _npu_of(spec: Any) -> NpuConfig:
    flags = dict(flag.partition("=")[::2] for flag in spec.compiler_flags)
    _, family, macs = [*spec.target.lower().split("-"), ""][:3]
    if not macs.isdigit():
        raise UsageError(f"'{spec.target}' names no MAC count. Write it as in ethos-u55-128")
    return NpuConfig(family, int(macs), flags["--memory-mode"], flags["--system-config"])


class _WithOurTester:
    """Comes before one of Arm's pipelines, and swaps the tester that it makes for ours."""

    @property
    def tester(self) -> ArmTester:
        return self._tester

    @tester.setter
    def tester(self, made: Any) -> None:
        if type(made) is arm_tester.ArmTester:
            made = ArmTester(
                made.original_module,
                made.example_inputs,
                made.compile_spec,
                dynamic_shapes=made.dynamic_shapes,
                constant_methods=made.constant_methods,
                transform_passes=made.transform_passes,
                use_portable_ops=made.use_portable_ops,
                timeout=made.timeout,
            )
        self._tester: ArmTester = made


def _pipeline(name: str) -> Any:
    bases = (_WithOurTester, getattr(test_pipeline, name)[test_pipeline.T])
    own = {"__module__": __name__, "__doc__": f"Arm's `{name}`, with etconform's `ArmTester`."}
    return types.new_class(name, bases, exec_body=lambda members: members.update(own))


EthosU55PipelineINT = _pipeline("EthosU55PipelineINT")
EthosU65PipelineINT = _pipeline("EthosU65PipelineINT")
EthosU85PipelineINT = _pipeline("EthosU85PipelineINT")
OpNotSupportedPipeline = _pipeline("OpNotSupportedPipeline")
PassPipeline = _pipeline("PassPipeline")
QuantizationPipeline = _pipeline("QuantizationPipeline")
TosaPipelineFP = _pipeline("TosaPipelineFP")
TosaPipelineINT = _pipeline("TosaPipelineINT")
TransformAnnotationPassPipeline = _pipeline("TransformAnnotationPassPipeline")
# It can be imported beside the others. Its compile spec is refused.
VgfPipeline = _pipeline("VgfPipeline")
