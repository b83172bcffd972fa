"""The models of ExecuTorch's own operator suite, as cases."""
