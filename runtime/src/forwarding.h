// Delegates that the harness executes: the TOSA reference model and the Ethos-U emulator.
#pragma once

#include "channel.h"

namespace etconform {

// Registers each of them that no linked library provides. `channel` must outlive every program.
void forward_delegates(Channel& channel);

}  // namespace etconform
