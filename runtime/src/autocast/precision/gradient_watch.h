// Estimates the harm of 16 bits to a backward pass. An fp32 repeat would triple a check's cost, but
// a weight's gradient is linear in that of its layer's result, so its error follows from norms.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/FunctionRef.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "autocast/precision/sites.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/nodes.h"

namespace mezzo::detail::autocast {

class Context;

/// Records an fp16 product, so that a gradient that overflows can be traced to its site.
void watch_gradient(Context& context, const at::Tensor& result, Site& site);
/// Records a product that a check has followed. `input_squares` is the sum of squares of one column
/// of its input, on average.
void watch_gradient_closely(Context& context, const at::Tensor& result, Site& site,
                            double input_squares);

/// Calls `run`, and shows the op to the GradientWatch that is looking at single ops, if any.
void watch_backward_op(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                       c10::function_ref<void()> run);

/// Lives through one attempt at a backward pass. It does nothing unless a check has followed part
/// of the graph, or it `seeks_overflow`.
class GradientWatch {
 public:
  /// Set `seeks_overflow` at the lowest loss scale, where only moving a site to fp32 can help.
  GradientWatch(Context& context, const std::vector<at::Tensor>& roots, bool seeks_overflow);
  GradientWatch(const GradientWatch&) = delete;
  GradientWatch& operator=(const GradientWatch&) = delete;
  ~GradientWatch();

  /// Moves the sites whose gradients were harmed to fp32. Call it after the attempt.
  void conclude();

  struct Findings;

 private:
  Context& context_;
  /// Only one watch sees single ops at a time, and engines on other threads may be in backward too.
  std::unique_lock<std::mutex> turn_to_see_ops_;
  std::shared_ptr<Findings> state_;
  std::optional<compat::IncludeKeys> sees_ops_;
};

struct WatchedProduct {
  compat::WeakNode node;
  uint32_t output = 0;
  Site* site = nullptr;
  /// Set if a check has followed the product.
  std::optional<double> input_squares;
};

struct WatchedProducts {
  void add(const at::Tensor& result, Site& site, std::optional<double> input_squares) {
    if (!result.grad_fn()) return;
    const std::lock_guard lock(mutex);
    if (all.size() == all.capacity()) drop_finished();
    const auto output = static_cast<uint32_t>(result.output_nr());
    // A check records the same call a second time, and its entry replaces the first.
    if (!all.empty() && all.back().node.lock() == result.grad_fn()) all.pop_back();
    all.push_back({compat::WeakNode(result.grad_fn()), output, &site, input_squares});
    has_close_ones = has_close_ones || input_squares;
  }

  void drop_finished() {
    const auto is_gone = [](const WatchedProduct& each) { return each.node.expired(); };
    all.erase(std::remove_if(all.begin(), all.end(), is_gone), all.end());
    has_close_ones =
        std::any_of(all.begin(), all.end(), [](auto& each) { return each.input_squares; });
  }

  std::mutex mutex;
  std::vector<WatchedProduct> all;
  std::atomic<bool> has_close_ones{false};
};

/// The one watch that sees single ops. Autograd's threads cannot tell whose pass they are in.
struct WatchOfOps {
  std::mutex turn;
  std::mutex mutex;
  std::weak_ptr<GradientWatch::Findings> state;
};

}  // namespace mezzo::detail::autocast
