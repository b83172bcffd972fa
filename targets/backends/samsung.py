"""Samsung's ENN back end, in float16 and in int8. It has never met the real compiler."""

import importlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from executorch.backends.samsung.quantizer import EnnQuantizer, Precision
from executorch.backends.samsung.serialization import compile_options
from executorch.exir import EdgeCompileConfig

from harness.interfaces.backend import Backend, joined_settings
from harness.targets import samsung_sdk
from harness.targets.backends import samsung_operators
from harness.targets.boards.chipsets import compiled_for


class Exynos(Backend):
    """Lowers for the NPU of an Exynos `chipset`, in int8 if `quantized` is set."""

    delegates = True
    # Samsung's builders quantize the weights themselves.
    folds_weights = False
    computes_in_half = True

    def __init__(self, *, chipset: str, quantized: bool) -> None:
        self._chipset = chipset
        self._quantized = quantized

    def quantizer(self, per_channel: bool | None) -> Any | None:
        """Return the int8 quantizer, or None for float16."""
        if not self._quantized:
            return None
        quantizer = EnnQuantizer()
        quantizer.setup_quant_params(Precision.A8W8, is_per_channel=per_channel is not False)
        return quantizer

    def before_edge(self, exported: Any) -> Any:
        """Return `exported` after the passes that Samsung runs ahead of to_edge."""
        from executorch.backends.samsung._passes.enn_pass_manager import EnnPassManager

        # A pass manager keeps the passes that it has run, so each transform gets a new one.
        return EnnPassManager().transform_for_export_pass(exported)

    def warm_up(self) -> None:
        """Import Samsung's passes, which ExecuTorch 1.5 lacks and its own tester does without."""
        if not samsung_sdk.missing_passes():
            importlib.import_module("executorch.backends.samsung._passes.enn_pass_manager")

    def missing_compiler(self) -> str | None:
        """Return why Samsung's compiler cannot be used, with the remedy, or None if it can."""
        if absent := samsung_sdk.missing_compiler():
            return absent
        try:
            import executorch.backends.samsung.partition.enn_partitioner  # noqa: F401
        except ImportError as error:
            return f"Samsung's compiler does not load: {error}. {samsung_sdk.REMEDY}"
        return None

    def partitioner(self) -> Any:
        """Return Samsung's partitioner for this chipset."""
        from executorch.backends.samsung.partition.enn_partitioner import EnnPartitioner

        return EnnPartitioner([compile_options.gen_samsung_backend_compile_spec(self._chipset)])

    def declared_operators(self) -> Collection[str]:
        """Return the operators that have a builder. Samsung's compiler may take or refuse more."""
        return samsung_operators.declared_operators(Path(compile_options.__file__).parents[1])

    def compiled_settings(self, delegates: Sequence[Any]) -> Mapping[str, str | int]:
        """Return the chipset that `delegates` were compiled for."""
        return joined_settings(
            {"chipset": compiled_for(spec.value) or "unknown"}
            for delegate in delegates
            for spec in delegate.compile_specs
            if spec.key == compile_options.ENN_COMPILE_OPTION_TITLE
        )

    def edge_config(self) -> Any:
        """Return Samsung's config for to_edge, or a plain one where the compiler is absent."""
        if self.missing_compiler():
            # Samsung's own config is in a module that imports the compiler.
            return EdgeCompileConfig(_skip_dim_order=True)
        from executorch.backends.samsung.utils.export_utils import get_edge_compile_config

        return get_edge_compile_config()
