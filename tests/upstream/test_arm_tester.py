"""Arm's tester and pipelines on our engine."""

import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec

import harness.upstream
from harness import UsageError, VerdictError
from harness.upstream import ArmTester, EthosU85PipelineINT, TosaPipelineFP, TosaPipelineINT
from harness.upstream.arm import RunPasses, VgfPipeline
from tests.upstream.support import Add, inputs, lowered, subtracting

ADD = "torch.ops.aten.add.Tensor"


def test_the_compile_spec_chooses_the_npu_and_a_loose_tolerance_hides_no_fault():
    def tester():
        spec = EthosUCompileSpec("ethos-u55-64", memory_mode="Shared_Sram")
        return ArmTester(Add(), inputs(), spec).quantize().export()

    result = lowered(tester()).serialize().run_method_and_compare_outputs(inputs(), qtol=1).result
    assert (result.target, result.device) == ("u55", "emulator")
    assert result.settings["npu"] == "ethos-u55-64"
    assert "device vs TOSA graph" in result.errors
    faulty = lowered(tester(), RunPasses(pass_functions=[subtracting]))
    with pytest.raises(VerdictError) as raised:
        faulty.run_method_and_compare_outputs(atol=100)
    assert (raised.value.result.verdict, raised.value.result.link) == ("mismatch", "TOSA graph")


@pytest.mark.parametrize(
    ("pipeline", "target"),
    [(TosaPipelineFP, "tosa_fp"), (TosaPipelineINT, "tosa_int"), (EthosU85PipelineINT, "u85")],
)
def test_a_pipeline_gives_one_result_of_ours(pipeline, target, recorded):
    pipeline[tuple[torch.Tensor]](Add(), inputs(), ADD).run()
    assert [(result.verdict, result.target) for result, _ in recorded] == [("pass", target)]


def test_what_cannot_be_honoured_is_refused_by_name():
    spec = TosaCompileSpec("TOSA-1.0+FP")
    with pytest.raises(UsageError, match="VgfCompileSpec"):
        VgfPipeline(Add(), inputs(), ADD)
    with pytest.raises(UsageError, match="tosa_ref_model_path"):
        ArmTester(Add(), inputs(), spec, "/opt/reference")
    tester = ArmTester(Add(), inputs(), spec).export()
    with pytest.raises(UsageError, match="XNNPACK's partitioner"):
        tester.to_edge_transform_and_lower(harness.upstream.ToEdgeTransformAndLower())
    lowered(tester)
    for name, value in {"compare_outputs": False, "compare_callback": print}.items():
        with pytest.raises(UsageError, match=name):
            tester.run_method_and_compare_outputs(**{name: value})
