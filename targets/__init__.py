"""The built-in targets. A target pairs a back end with the devices that run its programs.

`catalogue` assembles them from `backends`, `devices` and the lab file (`lab`). The devices build on
`runner` (the C++ runner) and `boards`. `shim` offers the emulator under an FVP's command line.
"""
