"""Reads torch graphs and tensors, and describes a model with its inputs.

This is the first package that imports torch.
"""
