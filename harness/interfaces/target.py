"""What a target is: a back end at one precision, with the devices that run its programs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from harness.interfaces.backend import Backend
from harness.interfaces.device import Device

# The one feature that the harness itself knows a case to need.
DYNAMIC_SHAPES = "dynamic_shapes"


@dataclass(frozen=True)
class Target:
    """A back end at one precision, with the devices that can run its programs.

    A package adds one through the entry point group `etconform.targets`. Every run builds every
    target, so building one must not import torch. Only the first three fields are required.

    Attributes:
        name: The name that `--target` selects.
        load_backend: Returns a new Backend. It is called only to lower, and may import torch.
        devices: The devices, with the preferred one first.
        settings: What was chosen for the compiler, such as a MAC count. Results record it.
        lacks: Returns the reason why the target cannot offer a feature, or None if it can. A case
            that needs such a feature is `unsupported`.
        is_variant: Whether it differs from another target in precision or kernels alone. It then
            takes a case in the full tier only, unless the case asks for variants.
        missing: Returns which tools for lowering are absent and how to get them, or None.
        missing_compiler: The same for a vendor's compiler, which only `partition` needs.
        lowered_by: The importable packages that decide its programs, beside torch, ExecuTorch and
            etconform. The lowering cache watches their files. With None, nothing is cached.
        run_by: The modules of those packages that its devices import, even for a cached case.
        quantized_only_fused: The operators that its quantizer takes only when they are fused into
            the one before.
        lowered_as: Another target whose programs and references are always the same as this
            one's. The two then share their entries in the lowering cache.
    """

    name: str
    load_backend: Callable[[], Backend]
    devices: Sequence[Device]
    settings: Mapping[str, str | int] = field(default_factory=dict)
    lacks: Callable[[str], str | None] = lambda feature: None
    is_variant: bool = False
    missing: Callable[[], str | None] = lambda: None
    missing_compiler: Callable[[], str | None] = lambda: None
    lowered_by: Sequence[str] | None = None
    run_by: Sequence[str] = ()
    quantized_only_fused: Sequence[str] = ()
    lowered_as: str | None = None

    def cannot_quantize(self, operator: str) -> str | None:
        """Return the declared reason why the quantizer leaves `operator` alone, or None."""
        if operator in self.quantized_only_fused:
            return f"{self.name} quantizes {operator} only when it is fused into another operator"
        return self.lacks(operator)
