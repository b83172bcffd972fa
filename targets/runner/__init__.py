"""The Python side of the C++ runner: building it, and talking to it."""
