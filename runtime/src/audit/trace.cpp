#include "audit/trace.h"

#include <algorithm>
#include <atomic>

#include "audit/context.h"
#include "audit/measures.h"
#include "audit/sites.h"
#include "autocast/casts.h"
#include "autocast/dispatch.h"
#include "autocast/op_arguments.h"
#include "autocast/op_rules.h"
#include "autocast/op_traits.h"
#include "autocast/precision/exact_op.h"
#include "autocast/precision/lowering.h"
#include "autocast/precision/shadows.h"
#include "autocast/region.h"
#include "env/backends.h"
#include "env/settings.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/per_op.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::audit {
namespace {

/// Well above what a few hundred roundings add up to.
constexpr double kLargeError = 0.05;

/// Where a tensor's error comes from.
struct Lineage {
  /// As in record::Values.
  int origin = record::kNoSite;
  /// The site that made the error large, while it stays so.
  int error_source = record::kNoSite;
  bool has_overflowed = false;
  /// The layer of the site that made the tensor.
  std::string layer;
};

struct ThreadTrace {
  /// A backward pass is judged on the activations that it was given, so it starts with no shadows.
  void follow(std::atomic<int>& latest_graph_task, int graph_task, bool in_region) {
    if (graph_task != -1) latest_graph_task = graph_task;
    const std::pair<int, int> now(graph_task, latest_graph_task);
    if (std::exchange(pass, now) != now) {
      shadows.clear();
      namer.restart();
    }
    if (!std::exchange(was_in_region, in_region) && in_region) namer.restart();
  }

  autocast::Shadows shadows;
  SiteNamer namer;
  /// The graph task that this thread is in, and the latest of any.
  std::pair<int, int> pass{-1, -1};
  bool was_in_region = false;
};

/// Empty for an op that makes no values.
std::string traced_name_of(const c10::OperatorHandle& op) {
  std::string name = op.schema().name();
  if (name.rfind("aten::", 0) == 0) name.erase(0, name.rfind(':') + 1);
  const bool only_asks =
      autocast::traits_of(op).rule == autocast::Rule::untouched && name != "_to_copy";
  const bool only_reshapes = op.hasTag(at::Tag::inplace_view) || name == "requires_grad_";
  return only_asks || only_reshapes || name.find("empty") != std::string::npos ? "" : name;
}

bool reads_only_shape(const std::string& name) {
  return name.rfind("new_", 0) == 0 || name.find("_like") != std::string::npos;
}

bool holds_16_bits(const at::Tensor& tensor) {
  return tensor.defined() && env::is_16_bit(tensor.scalar_type());
}

std::string type_name_of(c10::ScalarType type) {
  if (type == c10::kFloat) return env::name_of(Precision::fp32);
  return env::name_of(type == c10::kHalf ? Precision::fp16 : Precision::bf16);
}

/// What an op's inputs bring to it.
struct Inheritance {
  bool has_shadows = false;
  /// These two describe the input with the largest error, but `has_overflowed` covers all inputs.
  double error = 0;
  Lineage lineage;
};

Inheritance inheritance_from(const std::vector<at::Tensor>& inputs, autocast::Shadows& shadows) {
  Inheritance inherited;
  bool has_overflowed = false;
  for (const at::Tensor& input : inputs) {
    const at::Tensor exact = shadows.exact(input);
    if (!exact.defined()) continue;
    const Lineage& lineage = *shadows.note<Lineage>(input);
    has_overflowed = has_overflowed || lineage.has_overflowed;
    const double error = error_of(input, exact);
    if (!inherited.has_shadows || error > inherited.error) inherited = {true, error, lineage};
  }
  inherited.lineage.has_overflowed = has_overflowed;
  return inherited;
}

/// One call of an op, from before the program's own call to after it.
class TracedOp {
 public:
  TracedOp(Context& context, const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
           ThreadTrace& thread)
      : context_(context),
        traits_(autocast::traits_of(op)),
        thread_(thread),
        arguments_(arguments.vec()),
        inputs_(autocast::tensors_among(arguments)),
        mode_(autocast::current_mode()),
        is_backward_(mode_ == RegionMode::off && thread.pass.first != -1) {
    const compat::PlainOps plain;
    thread_.shadows.before_op(inputs_, arguments);
    if (!traits_.written.empty()) inherited_ = inheritance_from(inputs_, thread_.shadows);
    if (traits_.written.empty() || meets_16_bits())
      exact_.emplace(context, op, arguments, thread_.shadows);
  }

  void finish(const std::string& name, c10::ArrayRef<c10::IValue> returned) {
    measure_results(name, returned);
    exact_.reset();
    results_.clear();
    thread_.shadows.after_op(inputs_, returned);
  }

 private:
  void measure_results(const std::string& name, c10::ArrayRef<c10::IValue> returned) {
    results_ = autocast::results_of(traits_, arguments_, returned);
    if (std::none_of(results_.begin(), results_.end(), [&](auto& each) { return is_new(each); })) {
      return;
    }
    const compat::PlainOps plain;
    if (traits_.written.empty() && !reads_only_shape(name)) {
      inherited_ = inheritance_from(inputs_, thread_.shadows);
    }
    if (mode_ == RegionMode::off && !meets_16_bits()) return;
    if (is_backward_) {
      site_ = context_.site_table.site_of_current_node();
    } else {
      const bool follows_input = inputs_.size() == 1 && inherited_.has_shadows;
      const record::Site site = thread_.namer.name(
          context_, name, inputs_,
          follows_input ? std::optional(inherited_.lineage.layer) : std::nullopt);
      inherited_.lineage.layer = site.layer;
      site_ = context_.site_table.number_of(context_, site);
      context_.site_table.claim_nodes(site_, compat::Subgraph(results_, new_nodes_));
    }
    std::vector<at::Tensor> exact;
    if (exact_ && meets_16_bits()) exact = exact_->run(results_);
    exact.resize(results_.size());
    for (size_t i = 0; i < results_.size(); ++i) {
      if (!is_new(results_[i])) continue;
      const bool is_alike = exact[i].defined() && exact[i].sizes() == results_[i].sizes();
      compare(results_[i], is_alike ? exact[i] : at::Tensor());
    }
  }

  bool is_new(const at::Tensor& result) const {
    return autocast::is_new_result(traits_, result, inputs_) &&
           result.scalar_type() != c10::kDouble;
  }

  /// Whether the op is a 16-bit product with an fp32 result, as attention scores are.
  bool widens_result() {
    return mode_ == RegionMode::lowered && !results_.empty() &&
           autocast::makes_scores(traits_,
                                  autocast::OpArguments(arguments_.data(), arguments_.size())) &&
           autocast::thread_lowerings() != lowerings_before_;
  }

  bool meets_16_bits() {
    return inherited_.has_shadows || std::any_of(inputs_.begin(), inputs_.end(), holds_16_bits) ||
           std::any_of(results_.begin(), results_.end(), holds_16_bits) || widens_result();
  }

  double whole_numbers_changed_by(c10::ScalarType type) const {
    double most = 0;
    for (const at::Tensor& input : inputs_) {
      if (!input.defined() || input.numel() < 2 || holds_16_bits(input)) continue;
      const bool is_converted =
          traits_.rule == autocast::Rule::conversion && input.layout() == c10::kStrided;
      if (is_converted || autocast::can_have_shadow(input)) {
        most = std::max(most, whole_numbers_changed(input, type));
      }
    }
    return most;
  }

  Lineage lineage_of(const record::Values& values, bool is_low_product) const {
    Lineage lineage = inherited_.lineage;
    if (is_low_product || !inherited_.has_shadows) lineage.origin = site_;
    const double error = values.error / values.count;
    if (error < kLargeError) {
      lineage.error_source = record::kNoSite;
    } else if (lineage.error_source == record::kNoSite || error > 2 * inherited_.error) {
      lineage.error_source = site_;
    }
    lineage.has_overflowed = values.overflowed > 0;
    return lineage;
  }

  void compare(const at::Tensor& result, const at::Tensor& exact) {
    const c10::ScalarType type =
        widens_result() ? context_.settings().low_type() : result.scalar_type();
    const bool is_product = traits_.rule == autocast::Rule::lower;
    record::Values values = measure(result, exact);
    const Lineage lineage = lineage_of(values, is_product && env::is_16_bit(type));
    if (exact.defined()) {
      thread_.shadows.set(result, exact, lineage);
    } else {
      thread_.shadows.forget(result);
    }
    if (site_ == record::kNoSite || (is_backward_ && !env::is_16_bit(type))) return;

    values.site = site_;
    values.backward = is_backward_;
    values.type = type_name_of(type);
    values.added_error = std::max(0.0, values.error - inherited_.error * values.count);
    // A bias's gradient may be all cancellation. It is judged as a parameter's, against the noise.
    if (is_backward_ && result.dim() == 1 && values.flushed == 0) values.added_error = 0;
    if (inherited_.lineage.has_overflowed) values.overflowed = 0;
    if (!is_backward_) {
      values.origin = lineage.origin;
      if (env::is_16_bit(type)) values.whole_numbers_changed = whole_numbers_changed_by(type);
    }
    context_.site_table.add(context_, values);
    if (is_product && !is_backward_)
      context_.site_table.add_reach(lineage.error_source, values.error / values.count);
  }

  Context& context_;
  const autocast::OpTraits& traits_;
  ThreadTrace& thread_;
  std::vector<c10::IValue> arguments_;
  std::vector<at::Tensor> inputs_;
  std::vector<at::Tensor> results_;
  RegionMode mode_;
  bool is_backward_;
  compat::NodeSpan new_nodes_;
  int64_t lowerings_before_ = autocast::thread_lowerings();
  Inheritance inherited_;
  std::optional<autocast::ExactOp> exact_;
  int site_ = record::kNoSite;
};

void trace_op(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack,
              c10::function_ref<void()> run) {
  const std::string& name = compat::remembered<traced_name_of>(op);
  if (name.empty()) return run();
  thread_local ThreadTrace thread;
  thread.follow(context.steps.latest_graph_task, compat::current_graph_task(),
                autocast::current_mode() != RegionMode::off);
  TracedOp traced(context, op, torch::jit::last(stack, op.schema().arguments().size()), thread);
  run();
  traced.finish(name, torch::jit::last(stack, op.schema().returns().size()));
}

}  // namespace

void start_tracing(Context& context) {
  autocast::register_op_rules();
  context.observers.on_op = [&](autocast::Context& current, auto&&... rest) {
    trace_op(static_cast<Context&>(current), rest...);
  };
  // Explicit casts, and the loss, lie outside regions.
  compat::set_key_included(compat::kRegionKey, true);
  compat::set_key_excluded(compat::kRegionKey, false);
}

}  // namespace mezzo::detail::audit
