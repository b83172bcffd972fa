"""Crosses an operator with traits: the values, dtypes, layouts, shapes and graphs that break it.

An `Operator` says how one operator is usually called. A trait turns one `Usage` of it into a
harder one, so traits can be combined. The suite `traits` and `explore` share the table of them.
"""
