"""The plain words in which both pages explain verdicts, devices and a program's costs."""

from harness.core.verdicts import Verdict

VERDICTS = {
    Verdict.PASS: "The program ran, and its outputs are right.",
    Verdict.MISMATCH: "The program ran, and it does not compute what it should.",
    Verdict.INCONCLUSIVE: "The program ran, but its outputs prove it neither right nor wrong.",
    Verdict.DOES_NOT_FIT: "The program needs more memory than it may have.",
    Verdict.NOT_DELEGATED: "The back end did not take the work that it should have.",
    Verdict.LOWERING_ERROR: "The toolchain could not make a program of the model.",
    Verdict.RUNTIME_ERROR: "The runtime refused to load or run the program.",
    Verdict.CRASH: "A compiler, the runner or the device died.",
    Verdict.TIMEOUT: "A compiler, the runner or the device overran its deadline.",
    Verdict.INFRA_ERROR: "The test rig failed, which says nothing about the program.",
    Verdict.INVALID_CASE: "The model or its inputs cannot be tested as they are.",
    Verdict.UNSUPPORTED: "The target declares that it cannot do this.",
    Verdict.NOT_RUN: "No program was run.",
}
# These fail a run, but show no fault in the toolchain or the device.
NO_ACCUSATION = (Verdict.INCONCLUSIVE, Verdict.INFRA_ERROR, Verdict.INVALID_CASE)
DEVICE_KINDS = {
    "hardware": "a physical board",
    "simulated": "a software model",
    "emulated": "not the vendor's model",
    "host": "the test machine's own CPU",
}
MEMORY = {
    "constants": "Weights and other constant data",
    "planned": "The runtime's tensors, as ExecuTorch planned them",
    "scratch": "The delegate's working memory",
    "fast_scratch": "The delegate's working memory in dedicated SRAM",
}
POOLS = {
    "method_pool": "The method allocator: planned tensors, and an estimate of the runtime's own "
    "structures. Add the inputs, if your firmware copies them here",
    "scratch_pool": "The temp allocator: the NPU's scratch. A CPU kernel may take more",
    "fast_scratch": "The buffer in dedicated SRAM",
}
