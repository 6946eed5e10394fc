#include "checkpoint/random_state.h"

#include <ATen/Context.h>

#include <algorithm>

#include "checkpoint/refusal.h"
#include "distributed/collectives.h"
#include "torch_compat/generators.h"

namespace mezzo::detail::checkpoint {
namespace {

std::vector<c10::Device> cuda_devices_of(const Weights& weights) {
  std::vector<c10::Device> devices;
  for (const Weight& weight : weights) {
    const c10::Device device = weight.tensor.device();
    if (device.is_cuda() && std::find(devices.begin(), devices.end(), device) == devices.end()) {
      devices.push_back(device);
    }
  }
  return devices;
}

at::Tensor generator_state(c10::Device device) {
  return compat::exchange_state(at::globalContext().defaultGenerator(device));
}

}  // namespace

std::vector<RandomRecord> store_random_state(Context& context, const Weights& weights,
                                             TensorList& list) {
  std::vector<RandomRecord> records(context.job.world_size());
  const auto store = [&](c10::Device device, const std::string& name) {
    const at::Tensor states =
        distributed::tensors_of_ranks(context, "saves its random state", generator_state(device));
    for (int rank = 0; rank < context.job.world_size(); ++rank) {
      RandomRecord& record = records[rank];
      (device.is_cpu() ? record.cpu : record.cuda.emplace_back()) =
          list.add(c10::str("random/", rank, "/", name), states[rank]);
    }
  };
  store(c10::kCPU, "cpu");
  for (const c10::Device device : cuda_devices_of(weights)) {
    store(device, c10::str("cuda", records.front().cuda.size()));
  }
  return records;
}

RandomUpdate::RandomUpdate(const Weights& weights, const RandomRecord& saved,
                           TensorReader& reader) {
  const auto prepare = [&](c10::Device device, const std::string& name) {
    const at::Tensor state = reader.read(name);
    const at::Generator& generator = at::globalContext().defaultGenerator(device);
    try {
      generator.clone().set_state(state);
    } catch (const c10::Error& error) {
      refuse("'", name,
             "' is not a random state for this LibTorch: ", error.what_without_backtrace());
    }
    if (device.is_cpu() && !compat::stays_in_table(state)) {
      refuse("it is corrupt: '", name, "' is not a random state.");
    }
    states_.emplace_back(generator, state);
  };
  prepare(c10::kCPU, saved.cpu);
  const std::vector<c10::Device> devices = cuda_devices_of(weights);
  for (size_t i = 0; i < std::min(devices.size(), saved.cuda.size()); ++i) {
    prepare(devices[i], saved.cuda[i]);
  }
}

void RandomUpdate::apply() {
  for (const auto& [generator, state] : states_) compat::exchange_state(generator, state);
}

}  // namespace mezzo::detail::checkpoint
