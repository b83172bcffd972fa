"""Runs a bundle on devices and judges what comes back.

`engine.run_bundle` is the one path from a bundle to a verdict. `replay` feeds it saved bundles.
"""
