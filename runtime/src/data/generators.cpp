#include "data/generators.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <cstring>

#include "distributed/request.h"
#include "torch_compat/generators.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::data {
namespace {

Words words_of(const at::Tensor& state) {
  Words words(state.nbytes() / sizeof(size_t));
  std::memcpy(words.data(), state.const_data_ptr(), words.size() * sizeof(size_t));
  return words;
}

at::Tensor state_of(const Words& words) {
  const compat::PlainOps plain;
  at::Tensor state = at::empty({static_cast<int64_t>(words.size() * sizeof(size_t))}, c10::kByte);
  std::copy(words.begin(), words.end(), static_cast<size_t*>(state.data_ptr()));
  return state;
}

}  // namespace

GeneratorStates generator_states(c10::Device device) {
  GeneratorStates states;
  for (const at::Generator& generator : compat::default_generators(device))
    states.push_back(words_of(compat::exchange_state(generator)));
  return states;
}

void set_generator_states(c10::Device device, const GeneratorStates& states) {
  const auto generators = compat::default_generators(device);
  for (size_t i = 0; i < std::min(generators.size(), states.size()); ++i)
    compat::exchange_state(generators[i], state_of(states[i]));
}

bool are_generator_states(c10::Device device, const GeneratorStates& states) {
  const auto generators = compat::default_generators(device);
  try {
    for (size_t i = 0; i < std::min(generators.size(), states.size()); ++i)
      generators[i].clone().set_state(state_of(states[i]));
  } catch (const c10::Error&) {
    return false;
  }
  return states.empty() || compat::stays_in_table(state_of(states.front()));
}

uint64_t digest_of_states(const GeneratorStates& states) {
  uint64_t sum = 0;
  for (const Words& state : states) {
    for (const size_t word : state) sum = distributed::digest(sum, static_cast<int64_t>(word));
  }
  return sum;
}

uint64_t current_seed() { return compat::default_generators(c10::kCPU).front().current_seed(); }

bool is_just_seeded() {
  return generator_states(c10::kCPU).front() ==
         words_of(compat::exchange_state(compat::new_cpu_generator(current_seed())));
}

}  // namespace mezzo::detail::data
