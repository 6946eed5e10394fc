#include "checkpoint/own_archive.h"

#include <c10/util/Type.h>

#include <algorithm>
#include <optional>
#include <set>

#include "mezzo/checkpoint.h"
#include "optim/parameters.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::checkpoint {
namespace {

std::optional<c10::Device> sole_device_of(const torch::optim::Optimizer& optimizer) {
  std::optional<c10::Device> device;
  for (const at::Tensor& parameter : optim::parameters_of(optimizer)) {
    if (!parameter.defined()) continue;
    if (device && *device != parameter.device()) return std::nullopt;
    device = parameter.device();
  }
  return device;
}

void call_own_load(torch::optim::Optimizer& optimizer, const std::string& bytes,
                   std::optional<c10::Device> device) {
  torch::serialize::InputArchive archive;
  archive.load_from(bytes.data(), bytes.size(), device);
  mezzo::load(optimizer, archive);
}

}  // namespace

std::string class_name_of(const torch::optim::Optimizer& optimizer) {
  return c10::demangle(typeid(optimizer).name());
}

std::string own_archive_of(const torch::optim::Optimizer& optimizer) {
  std::string bytes;
  // mezzo::save(optimizer) would add the state of the run, which a checkpoint has elsewhere.
  torch::serialize::OutputArchive archive(std::make_shared<torch::jit::CompilationUnit>());
  optimizer.save(archive);
  mezzo::save(archive, [&](const void* data, size_t count) {
    bytes.append(static_cast<const char*>(data), count);
    return count;
  });
  return bytes;
}

bool is_empty_archive(const std::string& bytes) {
  // An empty archive takes about a kilobyte, so a large one need not be opened.
  if (bytes.size() > 16384) return false;
  torch::serialize::InputArchive archive;
  archive.load_from(bytes.data(), bytes.size(), c10::Device(c10::kCPU));
  const std::vector<std::string> keys = archive.keys();
  return std::all_of(keys.begin(), keys.end(), [](const auto& key) { return key == "training"; });
}

void load_own_archive(torch::optim::Optimizer& optimizer, const std::string& bytes) {
  const std::string before = own_archive_of(optimizer);
  auto& state = optimizer.state();
  std::set<void*> had_state;
  for (const auto& slot : state) had_state.insert(slot.first);
  try {
    call_own_load(optimizer, bytes, sole_device_of(optimizer));
  } catch (...) {
    call_own_load(optimizer, before, std::nullopt);
    for (const at::Tensor& parameter : optim::parameters_of(optimizer)) {
      void* key = compat::identity_of(parameter);
      if (had_state.count(key) == 0) state.erase(key);
    }
    throw;
  }
}

}  // namespace mezzo::detail::checkpoint
