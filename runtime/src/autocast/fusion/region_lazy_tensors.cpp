#include "autocast/fusion/region_lazy_tensors.h"

#include <c10/util/FunctionRef.h>

#include <algorithm>
#include <unordered_set>

#include "autocast/fusion/expression.h"
#include "autocast/fusion/graph/scope.h"
#include "autocast/region.h"

namespace mezzo::detail::autocast {
namespace {

thread_local std::vector<std::weak_ptr<LazyStorage>> region_storages;

void forget_materialized() {
  const auto is_finished = [](const std::weak_ptr<LazyStorage>& entry) {
    const std::shared_ptr<LazyStorage> lazy_storage = entry.lock();
    return !lazy_storage || lazy_storage->is_materialized();
  };
  region_storages.erase(std::remove_if(region_storages.begin(), region_storages.end(), is_finished),
                        region_storages.end());
}

void for_each_lazy_storage(c10::function_ref<void(LazyStorage&, const Expression&)> visit) {
  forget_materialized();
  // Iterate over a copy, since computing an expression may add lazy tensors.
  for (const std::weak_ptr<LazyStorage>& entry : std::vector(region_storages)) {
    const std::shared_ptr<LazyStorage> lazy_storage = entry.lock();
    const std::shared_ptr<Expression> expression =
        lazy_storage ? lazy_storage->expression() : nullptr;
    if (expression) visit(*lazy_storage, *expression);
  }
}

}  // namespace

void add_to_region(const std::shared_ptr<LazyStorage>& lazy_storage) {
  if (current_mode() == RegionMode::off) return;
  if (region_storages.size() == region_storages.capacity()) forget_materialized();
  region_storages.push_back(lazy_storage);
}

void materialize_readers_of(const at::Tensor& written) {
  for_each_lazy_storage([&](LazyStorage& lazy_storage, const Expression& expression) {
    if (expression.reads(written)) lazy_storage.materialize();
  });
}

void materialize_region() noexcept {
  try {
    for_each_lazy_storage([](LazyStorage& lazy_storage, const Expression& expression) {
      if (!expression.may_outlive_region()) lazy_storage.materialize();
    });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  region_storages.clear();
  graph::Scope::of_regions().end();
}

size_t aliases_in_expressions(const at::Tensor& tensor) {
  // Lazy tensors of two types can share one expression.
  std::unordered_set<const Expression*> seen;
  size_t count = 0;
  for_each_lazy_storage([&](LazyStorage& /*lazy_storage*/, const Expression& expression) {
    if (seen.insert(&expression).second) count += expression.aliases_of(tensor);
  });
  return count;
}

}  // namespace mezzo::detail::autocast
