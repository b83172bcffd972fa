"""The devices, which run a program and return its outputs. They import no torch."""
