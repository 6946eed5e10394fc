// The states of the default generators, in a form that a message or a file can hold.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>
#include <vector>

namespace mezzo::detail::data {

using Words = std::vector<size_t>;

/// The CPU's state, and then that of `device` if it is a GPU.
using GeneratorStates = std::vector<Words>;

GeneratorStates generator_states(c10::Device device);
/// A GPU's state is passed over unless there is one and `device` is a GPU.
void set_generator_states(c10::Device device, const GeneratorStates& states);
/// Whether set_generator_states() would take them.
bool are_generator_states(c10::Device device, const GeneratorStates& states);

uint64_t digest_of_states(const GeneratorStates& states);

/// What the CPU's generator was last seeded with.
uint64_t current_seed();
/// Whether nothing has been drawn since.
bool is_just_seeded();

}  // namespace mezzo::detail::data
