"""Ways to run Ethos-U programs without a board: Arm's Corstone FVP, and an emulator of the NPU."""
