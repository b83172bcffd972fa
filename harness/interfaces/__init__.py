"""What a vendor implements: a device, a back end and the target that joins them.

The registry finds targets by their entry points.
"""
