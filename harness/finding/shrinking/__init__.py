"""Makes a failing graph smaller while it keeps failing in the same way.

`cuts` and `simplifications` propose edits, and `shrinker` tries them.
"""
