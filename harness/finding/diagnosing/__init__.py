"""Explains failures.

It finds the first operator that goes wrong, asks why an operator stayed on the CPU, groups
failures by cause, and recognises the defects that the suites already expect.
"""
