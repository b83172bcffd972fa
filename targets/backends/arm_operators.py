"""Reads which operators Arm's partitioner declares for a TOSA specification."""

from typing import Any

from harness.graphs.fx import operator_name


def declared_operators(spec: Any) -> set[str]:
    """Return the operators of the profile's list and of its support checks, less the U55's gaps.

    `spec` is a TosaSpecification. The U65's is the U55's.
    """
    # Imported here, so that lowering still works with a release that has moved these tables.
    from executorch.backends.arm.operator_support import (
        control_flow_support,
        ethos_u55_support,
        tosa_profile_supported_op_lists,
        tosa_supported_operators,
    )

    lists = tosa_profile_supported_op_lists
    is_integer = spec.support_integer()
    operators = set(lists.TOSA_PRO_INT_SupportList if is_integer else lists.TOSA_PRO_FP_SupportList)
    control_flow = getattr(lists, "TOSA_EXT_CONTROL_FLOW_SupportList", None)
    # Up to ExecuTorch 1.5 a check adds its operators. Later, it only narrows those of the lists.
    if control_flow is None:
        control_flow = control_flow_support.ControlFlowOpSupported._targeted_ops
        for check in tosa_supported_operators.get_registered_tosa_support_checks(spec):
            operators.update(check.targets)
    if spec.support_extension("cf"):
        operators.update(control_flow)
    names = set(map(operator_name, operators))
    if spec.is_U55_subset:
        names -= set(map(operator_name, ethos_u55_support.EthosU55NotSupported.unsupported_ops))
    return names
