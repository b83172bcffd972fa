"""Decides whether outputs are right.

A bundle holds a program, its inputs, their references and a rule for each output. `judge` compares
a device's outputs with it, and is the only source of a pass. Nothing here imports torch.
"""
