#include "zero/layers.h"

#include <algorithm>
#include <map>
#include <typeindex>
#include <utility>

namespace mezzo::detail::zero {
namespace {

using torch::nn::Module;

/// The children that have a sibling of their class and size, and that have submodules.
std::vector<const Module*> repeated_blocks_in(const Module& module) {
  std::map<std::pair<std::type_index, int64_t>, std::vector<const Module*>> alike;
  for (const auto& child : module.children()) {
    const Module& block = *child;
    int64_t size = 0;
    for (const at::Tensor& each : block.parameters()) size += each.defined() ? each.numel() : 0;
    if (size > 0 && !block.children().empty()) alike[{typeid(block), size}].push_back(&block);
  }
  std::vector<const Module*> blocks;
  for (const auto& [kind, found] : alike) {
    if (found.size() > 1) blocks.insert(blocks.end(), found.begin(), found.end());
  }
  return blocks;
}

/// A tower of a two-tower model is repeated too, but has a stack of its own. A block's few
/// projections, each with its adapter, are not a stack, so only numbered children count.
bool holds_stack(const Module& module) {
  const std::vector<const Module*> repeated = repeated_blocks_in(module);
  for (const auto& child : module.named_children()) {
    const bool is_numbered = child.key().find_first_of("0123456789") != std::string::npos;
    if (is_numbered && std::count(repeated.begin(), repeated.end(), child.value().get()) != 0)
      return true;
    if (holds_stack(*child.value())) return true;
  }
  return false;
}

void add_layers(const Module& module, std::vector<std::vector<at::Tensor>>& layers) {
  layers.push_back(module.parameters(/*recurse=*/false));
  const std::vector<const Module*> repeated = repeated_blocks_in(module);
  for (const auto& child : module.children()) {
    if (std::count(repeated.begin(), repeated.end(), child.get()) != 0 && !holds_stack(*child)) {
      layers.push_back(child->parameters());
    } else {
      add_layers(*child, layers);
    }
  }
}

}  // namespace

std::vector<std::vector<at::Tensor>> layers_of(const Module& model) {
  std::vector<std::vector<at::Tensor>> layers;
  add_layers(model, layers);
  return layers;
}

}  // namespace mezzo::detail::zero
