"""Devices run programs. They import no torch."""
