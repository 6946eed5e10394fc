#include "autocast/fusion/region_deferrals.h"

#include <c10/util/FunctionRef.h>

#include <algorithm>
#include <unordered_set>

#include "autocast/fusion/recipe.h"
#include "autocast/region.h"

namespace mezzo::detail {
namespace {

thread_local std::vector<std::weak_ptr<Deferral>> region_deferrals;

void forget_finished_deferrals() {
  const auto is_finished = [](const std::weak_ptr<Deferral>& entry) {
    const std::shared_ptr<Deferral> deferral = entry.lock();
    return !deferral || deferral->is_settled();
  };
  region_deferrals.erase(
      std::remove_if(region_deferrals.begin(), region_deferrals.end(), is_finished),
      region_deferrals.end());
}

void for_each_deferral(c10::function_ref<void(Deferral&, const Recipe&)> visit) {
  forget_finished_deferrals();
  // A copy, since a recipe may defer more.
  for (const std::weak_ptr<Deferral>& entry : std::vector(region_deferrals)) {
    const std::shared_ptr<Deferral> deferral = entry.lock();
    const std::shared_ptr<Recipe> recipe = deferral ? deferral->recipe() : nullptr;
    if (recipe) visit(*deferral, *recipe);
  }
}

}  // namespace

void add_to_region(const std::shared_ptr<Deferral>& deferral) {
  if (current_mode() == RegionMode::off) return;
  if (region_deferrals.size() == region_deferrals.capacity()) forget_finished_deferrals();
  region_deferrals.push_back(deferral);
}

void settle_readers_of(const at::Tensor& written) {
  for_each_deferral([&](Deferral& deferral, const Recipe& recipe) {
    if (recipe.reads(written)) deferral.settle();
  });
}

void settle_region() noexcept {
  try {
    for_each_deferral([](Deferral& deferral, const Recipe& recipe) {
      if (!recipe.may_outlive_region()) deferral.settle();
    });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
  region_deferrals.clear();
}

size_t aliases_in_recipes(const at::Tensor& tensor) {
  // Two types of one tensor share a recipe.
  std::unordered_set<const Recipe*> seen;
  size_t count = 0;
  for_each_deferral([&](Deferral& /*deferral*/, const Recipe& recipe) {
    if (seen.insert(&recipe).second) count += recipe.aliases_of(tensor);
  });
  return count;
}

}  // namespace mezzo::detail
