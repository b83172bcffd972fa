"""How outputs are compared. The numbers are all in `table`."""
