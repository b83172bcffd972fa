"""What a target is: a back end at one precision, with the devices that run its programs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from harness.interfaces.backend import Backend
from harness.interfaces.device import Device

# The one feature that the harness itself knows a case to need.
DYNAMIC_SHAPES = "dynamic_shapes"


@dataclass(frozen=True)
class Target:
    """A back end at one precision, with the devices that can run its programs."""

    name: str
    # Imports torch, so it is called only when something is lowered.
    load_backend: Callable[[], Backend]
    # The preferred one first.
    devices: Sequence[Device]
    # What was chosen for the compiler, such as a MAC count. Results record it.
    settings: Mapping[str, str | int] = field(default_factory=dict)
    # For a feature that it cannot offer, the reason.
    lacks: Callable[[str], str | None] = lambda feature: None
    # Whether it differs from another target in precision alone. It then takes a case in the full
    # tier only, unless the case asks for variants.
    is_variant: bool = False
    # None if the tools that lower are here. Otherwise what is absent, and how to get it.
    missing: Callable[[], str | None] = lambda: None
    # The same for a vendor's compiler, without which the stages before `partition` still run.
    missing_compiler: Callable[[], str | None] = lambda: None
    # The importable packages that decide its programs, beside torch, ExecuTorch and the harness.
    # The lowering cache watches their files. With None, its programs are never cached.
    lowered_by: Sequence[str] | None = None
    # The modules of those packages that its devices import, even for a cached case.
    run_by: Sequence[str] = ()
    # The operators that its quantizer takes only when they are fused into the one before.
    quantized_only_fused: Sequence[str] = ()

    def cannot_quantize(self, operator: str) -> str | None:
        """Returns the declared reason why its quantizer leaves `operator` alone, if it has one."""
        if operator in self.quantized_only_fused:
            return f"{self.name} quantizes {operator} only when it is fused into another operator"
        return self.lacks(operator)
