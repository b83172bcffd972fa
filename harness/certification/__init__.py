"""Reads the must-pass lists, and makes and checks certification packages.

`packing` turns a finished run into a package, and `verification` judges one again from its raw
files. Nothing here imports torch.
"""
