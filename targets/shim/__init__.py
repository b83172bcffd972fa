"""The emulator, offered under the command line of a Corstone FVP."""
