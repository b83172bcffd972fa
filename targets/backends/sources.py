"""Each back end's set-up as Python source, for scripts that run without etconform."""

from harness.targets.lab import NpuConfig

_TOSA_RUN = '''

def run(edge, inputs):
    """Runs the lowered graph, with Arm's reference model in place of each delegate."""
    import tosa_reference_model

    class Interpreter(torch.fx.Interpreter):
        def run_node(self, node):
            if node.target is not torch.ops.higher_order.executorch_call_delegate:
                return super().run_node(node)
            (lowered, *tensors), _ = self.fetch_args_kwargs_from_env(node)
            stored = [x.detach().permute(x.dim_order()).numpy().copy() for x in tensors]
            arrays, status = tosa_reference_model.run(lowered.processed_bytes, stored)
            assert status == tosa_reference_model.GraphStatus.TOSA_VALID, status
            outputs = []
            for array, like in zip(arrays, node.meta["val"], strict=True):
                flat = torch.frombuffer(bytearray(array.tobytes()), dtype=like.dtype)
                strides = torch.empty_permuted(like.shape, like.dim_order()).stride()
                outputs.append(flat.as_strided(like.shape, strides))
            return outputs

    return Interpreter(edge.exported_program().module(check_guards=False)).run(*inputs)
'''


def xnnpack(*, quantized: bool, dynamic: bool, per_channel: bool | None) -> str:
    """Return source that sets XNNPACK's `partitioner` and, if `quantized`, its `quantizer`."""
    imports = [
        "from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner"
    ]
    lines = []
    if quantized:
        imports.append("from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xq")
        per_channel = dynamic if per_channel is None else per_channel
        arguments = f"is_per_channel={per_channel}, is_dynamic={dynamic}"
        lines = [
            f"config = xq.get_symmetric_quantization_config({arguments})",
            "quantizer = xq.XNNPACKQuantizer().set_global(config)",
        ]
    return "\n".join([*imports, "", *lines, "partitioner = XnnpackPartitioner()", ""])


def tosa(*, integer: bool, per_channel: bool | None) -> str:
    """Return source that sets TOSA's `partitioner`, `run` and, if `integer`, its `quantizer`."""
    lines = [
        *(["from executorch.backends.arm import quantizer as aq"] if integer else []),
        "from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec",
        "from executorch.backends.arm.tosa.partitioner import TOSAPartitioner",
        "",
        f'spec = TosaCompileSpec("TOSA-1.0+{"INT" if integer else "FP"}")',
        *(_arm_quantizer("TOSAQuantizer", per_channel) if integer else []),
        "partitioner = TOSAPartitioner(spec)",
    ]
    return "\n".join([*lines, _TOSA_RUN])


def ethos_u(npu: NpuConfig, *, wide_activations: bool, per_channel: bool | None) -> str:
    """Return source that sets the `quantizer` and the `partitioner` for `npu`."""
    lines = [
        "from executorch.backends.arm import quantizer as aq",
        "from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner",
        "",
        *(
            [f"# Run this in the folder that holds {npu.config_ini.name}."]
            if npu.config_ini
            else []
        ),
        "spec = EthosUCompileSpec(",
        f"    {npu.accelerator!r}, system_config={npu.system_config!r}, "
        f"memory_mode={npu.memory_mode!r},",
        *(f"    {name}={value!r}," for name, value in npu.config_arguments.items()),
        ")",
        *_arm_quantizer("EthosUQuantizer", per_channel, wide_activations),
        "partitioner = EthosUPartitioner(spec)",
    ]
    return "\n".join([*lines, ""])


def _arm_quantizer(name: str, per_channel: bool | None, wide: bool = False) -> list[str]:
    config = f"get_symmetric{'_a16w8' if wide else ''}_quantization_config"
    return [
        f"quantizer = aq.{name}(spec)",
        f"quantizer.set_global(aq.{config}(is_per_channel={per_channel is not False}))",
    ]
