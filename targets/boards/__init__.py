"""Boards: reaching them, sharing them, and running programs on them."""
