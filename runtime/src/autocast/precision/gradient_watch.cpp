#include "autocast/precision/gradient_watch.h"

#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/record_function.h>

#include <cmath>

#include "autocast/context.h"
#include "autocast/fusion/graph/tensors.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/type_changes.h"
#include "autocast/op_rules.h"
#include "autocast/op_traits.h"
#include "autocast/precision/blame.h"
#include "autocast/precision/exact_op.h"
#include "autocast/precision/harm.h"
#include "autocast/precision/harm_check.h"
#include "autocast/precision/samples.h"
#include "autocast/precision/shadows.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/graph_survey.h"
#include "torch_compat/node_hooks.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::autocast {
namespace {

using torch::autograd::variable_list;

/// fp16's smallest numbers are this far apart.
constexpr double kSubnormalStep = 0x1p-24;
/// The limit is generous, since the estimate is rough and a gradient is noisy anyway.
constexpr double kMostGradientError = 0.3;

/// Whether the tensor is lazy, and its expression is not one that is cheap to peek at.
bool is_unreadable(const at::Tensor& tensor) {
  return any_expression_of(tensor) && !expression_of<graph::NodeExpression>(tensor);
}

}  // namespace

struct GradientWatch::Findings {
  struct Layer {
    Site* site = nullptr;
    /// The expected square of the error of one element of its weight's gradient.
    double noise = 0;
    std::optional<double> gradient_square;
    double largest_result_square = 0;
    bool was_reached = false;
    bool follows_flush = false;
  };

  void on_result_gradient(const WatchedProduct& product, const at::Tensor& gradient);
  void on_weight_gradient(const Site& site, const at::Tensor& gradient);
  void on_op(const OpTraits& op, const std::vector<at::Tensor>& inputs,
             const std::vector<at::Tensor>& results);
  Layer& layer_of(const Site& site) { return layers[site.number]; }

  c10::ScalarType type = c10::kHalf;
  bool seeks_overflow = false;
  compat::NodeHooks hooks;
  /// Autograd has a thread for each device.
  std::mutex mutex;
  std::map<size_t, Layer> layers;
  Site* latest = nullptr;
  Site* overflowed = nullptr;
  bool has_overflowed = false;
  bool has_flushed = false;
};

void GradientWatch::Findings::on_result_gradient(const WatchedProduct& product,
                                                 const at::Tensor& gradient) {
  // Skip a loss's lazy gradient: it may never be stored, and its size is close to the loss scale.
  if (!gradient.defined() || (is_unreadable(gradient) && !expression_of<Copied>(gradient))) return;
  const compat::PlainOps plain;
  const at::DisableRecordFunctionGuard unrecorded;
  const at::Tensor values = peek(gradient);
  const std::lock_guard lock(mutex);
  latest = product.site;
  if (has_overflowed && overflowed == nullptr && !is_all_finite(values)) overflowed = product.site;
  if (!product.input_squares) return;
  Layer& layer = layer_of(*product.site);
  const double square = mean_square_of(values);
  layer.was_reached = true;
  layer.largest_result_square = std::max(layer.largest_result_square, square);
  layer.follows_flush |= has_flushed;
  layer.noise += rounding_variance(type) * square * *product.input_squares;
}

void GradientWatch::Findings::on_weight_gradient(const Site& site, const at::Tensor& gradient) {
  if (!gradient.defined() || gradient.layout() != c10::kStrided) return;
  const compat::PlainOps plain;
  const at::DisableRecordFunctionGuard unrecorded;
  // Take the full norm and not a sample, since a few rows may hold all of the gradient.
  const auto norm =
      at::linalg_vector_norm(is_unreadable(gradient) ? gradient : peek(gradient)).item<double>();
  const std::lock_guard lock(mutex);
  layer_of(site).gradient_square = norm * norm / static_cast<double>(gradient.numel());
}

void GradientWatch::Findings::on_op(const OpTraits& op, const std::vector<at::Tensor>& inputs,
                                    const std::vector<at::Tensor>& results) {
  const auto is_plain = [](const at::Tensor& each) {
    return can_have_shadow(each) && !is_unreadable(each);
  };
  const auto is_finite = [&](const at::Tensor& each) {
    return !is_plain(each) || is_all_finite(peek(each));
  };
  const std::lock_guard lock(mutex);
  for (const at::Tensor& result : results) {
    if (!is_plain(result) || result.scalar_type() != c10::kHalf) continue;
    if (!is_new_result(op, result, inputs)) continue;
    if (seeks_overflow && !has_overflowed && !is_finite(result) &&
        std::all_of(inputs.begin(), inputs.end(), is_finite)) {
      has_overflowed = true;
      // Otherwise this is the gradient of the result of a layer that backward has yet to reach.
      if (op.rule == Rule::lower || op.name == "convolution_backward") overflowed = latest;
    }
    if (has_flushed || (op.rule != Rule::conversion && op.name != "_to_copy")) continue;
    const double square = is_plain(inputs.front()) ? mean_square_of(peek(inputs.front())) : 0;
    has_flushed = square > 0 && square < kSubnormalStep * kSubnormalStep;
  }
}

void watch_gradient(Context& context, const at::Tensor& result, Site& site) {
  context.watched_products.add(result, site, std::nullopt);
}

void watch_gradient_closely(Context& context, const at::Tensor& result, Site& site,
                            double input_squares) {
  context.watched_products.add(result, site, input_squares);
}

void watch_backward_op(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                       c10::function_ref<void()> run) {
  std::unique_lock lock(context.watch_of_ops.mutex);
  const std::shared_ptr<GradientWatch::Findings> watch = context.watch_of_ops.state.lock();
  lock.unlock();
  if (watch == nullptr || !reads_values(op) || !traits_of(op).written.empty()) return run();
  const auto inputs = tensors_among(torch::jit::last(stack, op.schema().arguments().size()));
  run();
  const compat::PlainOps plain;
  const at::DisableRecordFunctionGuard unrecorded;
  watch->on_op(traits_of(op), inputs,
               tensors_among(torch::jit::last(stack, op.schema().returns().size())));
}

GradientWatch::GradientWatch(Context& context, const std::vector<at::Tensor>& roots,
                             bool seeks_overflow)
    : context_(context) {
  WatchedProducts& products = context.watched_products;
  if (!seeks_overflow && !products.has_close_ones) return;
  std::unique_lock lock(products.mutex);
  products.drop_finished();
  const std::vector<WatchedProduct> candidates = products.all;
  lock.unlock();
  const auto in_graph = compat::nodes_behind(roots);
  state_ = std::make_shared<Findings>();
  Findings& state = *state_;
  state.type = context.settings().low_type();
  state.seeks_overflow = seeks_overflow;
  for (const WatchedProduct& product : candidates) {
    const compat::NodePointer node = product.node.lock();
    if (in_graph.count(node.get()) == 0 || (!seeks_overflow && !product.input_squares)) continue;
    state.hooks.before(node, [&state, product](const variable_list& gradients) {
      state.on_result_gradient(product, gradients[product.output]);
      return gradients;
    });
    Site* site = product.site;
    if (std::exchange(state.layer_of(*site).site, site) != nullptr) continue;
    const at::Tensor weight = site->weight.lock();
    const compat::NodePointer accumulator =
        weight.defined() ? compat::accumulator_of(weight) : nullptr;
    if (!accumulator || !product.input_squares) continue;
    state.hooks.before(accumulator, [&state, site](const variable_list& gradients) {
      state.on_weight_gradient(*site, gradients.front());
      return gradients;
    });
  }
  if (!context.settings().scales_loss() || state.layers.empty()) return;
  register_check_key();
  turn_to_see_ops_ = std::unique_lock(context.watch_of_ops.turn);
  const std::lock_guard publishing(context.watch_of_ops.mutex);
  context.watch_of_ops.state = state_;
  sees_ops_.emplace(compat::kCheckKey);
}

GradientWatch::~GradientWatch() = default;

void GradientWatch::conclude() {
  if (!state_) return;
  const int64_t decisions_before = context_.all_sites.decisions_made;
  if (state_->overflowed != nullptr) {
    state_->overflowed->move_to_fp32("its gradient overflows fp16 even at the lowest loss scale");
  }
  for (const auto& [number, layer] : state_->layers) {
    if (!layer.was_reached) continue;
    const double square = layer.largest_result_square;
    const bool underflows = context_.settings().scales_loss() &&
                            (square > 0 || layer.follows_flush) &&
                            square < kSubnormalStep * kSubnormalStep;
    const double error = layer.gradient_square.value_or(0) > 0
                             ? std::sqrt(layer.noise / *layer.gradient_square)
                             : (layer.gradient_square && layer.noise > 0 ? 1 : 0);
    if (underflows) {
      layer.site->move_to_fp32("its gradient is too small for fp16, even with the loss scale");
    } else if (error > kMostGradientError) {
      const Harm harm{error, kMostGradientError, "its gradient, whose terms cancel,"};
      layer.site->move_to_fp32(harm.reason());
    }
  }
  if (context_.all_sites.decisions_made != decisions_before)
    context_.sites.check_all_again(/*at_once=*/true);

  WatchedProducts& products = context_.watched_products;
  const std::lock_guard lock(products.mutex);
  for (WatchedProduct& product : products.all) {
    if (state_->layer_of(*product.site).was_reached) product.input_squares.reset();
  }
  products.drop_finished();
}

}  // namespace mezzo::detail::autocast
