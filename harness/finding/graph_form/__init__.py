"""A model as a plain list of ATen calls, which is easy to generate, edit and print.

`capture` turns a module into a `Graph`, and `source` turns a `Graph` back into Python.
"""
