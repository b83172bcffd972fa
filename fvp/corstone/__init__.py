"""Runs ExecuTorch firmware on a model of Arm's Corstone boards.

There are two kinds of firmware, `semihosting` and `prebuilt`. `simulator` starts either on one of
Arm's FVPs; it follows their documentation, and has never met a real one. `qemu` starts the prebuilt
firmware on QEMU.
"""
