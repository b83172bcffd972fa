"""The dtype matrix: how to call each edge operator, and the cells made from those calls."""
