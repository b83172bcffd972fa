"""Takes the arguments that Arm documents for an FVP with its prebuilt firmware, and runs QEMU.

So the image and its console are real, and only the simulator around them is not. It serves programs
with one output.
"""

import argparse
import re
import shutil
from pathlib import Path

from fvp.corstone import prebuilt, qemu
from fvp.corstone.boards import CORSTONE_300
from fvp.corstone.log import SimulationError
from fvp.ethosu import execute


def emulate(payload, constants, scratch):
    memory = bytearray(scratch)
    execute(payload, {0: constants, 1: memory})
    return bytes(memory)


parser = argparse.ArgumentParser()
for option in ("-C", "--data"):
    parser.add_argument(option, action="append")
for option in ("-a", "--dump", "--timelimit"):
    parser.add_argument(option, required=True)
options = parser.parse_args()
image = prebuilt.find_image(CORSTONE_300)
assert Path(options.a) == image.path
loaded = {int(word.split("@")[1], 16): Path(word.split("@")[0]) for word in options.data}
name, size = re.fullmatch(r"cpu0=(.+)@Memory:0x93000000,(\d+)", options.dump).groups()

board = qemu.QemuBoard(Path(shutil.which(qemu.BINARY)), image, emulate)
program, inputs = loaded[0x9000_0000].read_bytes(), loaded[0x9200_0000].read_bytes()
try:
    simulation = board.run(program, [inputs], [int(size)], float(options.timelimit))
except SimulationError as error:
    print(error.log)
    shutil.copy(loaded[0x9300_0000], name)
else:
    print(simulation.log)
    Path(name).write_bytes(simulation.outputs[0])
