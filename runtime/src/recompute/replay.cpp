#include "recompute/replay.h"

#include <ATen/Context.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cstring>

#include "autocast/dispatch.h"
#include "autocast/region.h"
#include "env/entry.h"
#include "recompute/context.h"
#include "torch_compat/generators.h"

namespace mezzo::detail::recompute {
namespace {

bool is_same_state(const at::Tensor& a, const at::Tensor& b) {
  return a.nbytes() == b.nbytes() &&
         std::memcmp(a.const_data_ptr(), b.const_data_ptr(), a.nbytes()) == 0;
}

}  // namespace

RandomState::RandomState(const std::vector<at::Tensor>& tensors) {
  std::vector<c10::Device> devices;
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined() && (tensor.is_cuda() || tensor.is_cpu()) &&
        std::find(devices.begin(), devices.end(), tensor.device()) == devices.end()) {
      devices.push_back(tensor.device());
    }
  }
  // A body may draw on the CPU for any device, and a lambda's captures cannot be seen.
  const auto is_cpu = [](c10::Device device) { return device.is_cpu(); };
  if (at::hasCUDA() && std::all_of(devices.begin(), devices.end(), is_cpu))
    devices.emplace_back(c10::kCUDA);
  if (std::none_of(devices.begin(), devices.end(), is_cpu)) devices.emplace_back(c10::kCPU);
  for (const c10::Device device : devices) {
    const at::Generator& generator = at::globalContext().defaultGenerator(device);
    draws_.push_back({generator, compat::exchange_state(generator), {}});
  }
}

void RandomState::end_first_call() {
  for (Draws& each : draws_) each.after = compat::exchange_state(each.generator);
  const auto is_unmoved = [](const Draws& each) { return is_same_state(each.before, each.after); };
  draws_.erase(std::remove_if(draws_.begin(), draws_.end(), is_unmoved), draws_.end());
}

bool RandomState::replay(c10::function_ref<void()> body) const {
  std::vector<at::Tensor> found;
  const auto put_back = c10::make_scope_exit([&] {
    for (size_t i = 0; i < found.size(); ++i) compat::exchange_state(draws_[i].generator, found[i]);
  });
  for (const Draws& each : draws_)
    found.push_back(compat::exchange_state(each.generator, each.before));
  body();
  return std::all_of(draws_.begin(), draws_.end(), [](const Draws& each) {
    return is_same_state(compat::exchange_state(each.generator), each.after);
  });
}

CallSite::CallSite(Context& context, const std::vector<at::Tensor>& tensors)
    : context_(env::share(context)),
      mode_(autocast::current_mode()),
      is_switched_off_(autocast::is_switched_off()),
      excludes_lowering_(compat::is_key_excluded(compat::kLoweringKey)),
      switches_(autocast::thread_own_switches()),
      line_(autocast::current_region_line()),
      cursor_(autocast::thread_site_cursor()),
      random_(tensors) {}

bool CallSite::enter(c10::function_ref<void()> body) const {
  const env::ContextScope scope(*context_);
  const c10::AutoGradMode with_gradients(true);
  const compat::ForceKeys outer_keys(compat::thread_keys());
  compat::set_key_excluded(compat::kLoweringKey, excludes_lowering_);
  const autocast::Region region(*context_, is_switched_off_ ? RegionMode::lowered : mode_, line_);
  if (is_switched_off_) autocast::switch_region(/*lowers=*/false);
  const autocast::OwnSwitches outer_switches =
      std::exchange(autocast::thread_own_switches(), switches_);
  const autocast::SiteCursor outer_cursor = std::exchange(autocast::thread_site_cursor(), cursor_);
  const auto put_back = c10::make_scope_exit([&] {
    autocast::thread_site_cursor() = outer_cursor;
    autocast::thread_own_switches() = outer_switches;
  });
  // Even with no region, the ops must be seen for BufferUndo to learn of their writes.
  const autocast::VisibleOps seen(*context_, /*is_needed=*/true);
  return random_.replay(body);
}

}  // namespace mezzo::detail::recompute
