"""The cases of the suite `quantized_ops`, in a file for each family of operators."""
