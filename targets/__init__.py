"""The built-in targets: their back ends, their devices and the lab file."""
