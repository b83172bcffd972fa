"""Works out what a program's outputs should be, and which rule each must meet.

References come from PyTorch alone. They share the quantized graph with the program, and nothing
after it.
"""
