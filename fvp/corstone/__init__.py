"""Drives Arm's Corstone FVPs, running ExecuTorch's semihosting firmware.

Written from the documented behaviour of both. It has never met a real FVP.
"""
