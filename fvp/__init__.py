"""Runs Ethos-U programs without a board. It imports nothing of the harness.

`corstone` drives Arm's simulators, the Fixed Virtual Platforms (FVPs). `ethosu` is our own emulator
of the NPU.
"""
