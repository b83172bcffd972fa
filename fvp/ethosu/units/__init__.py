"""The arithmetic of the NPU, one module for each kind of work."""
