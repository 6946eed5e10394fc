#include "autocast/precision/harm_check.h"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include <memory>
#include <set>
#include <unordered_map>

#include "autocast/context.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/precision/blame.h"
#include "autocast/precision/exact_op.h"
#include "autocast/precision/gradient_watch.h"
#include "autocast/precision/harm.h"
#include "autocast/precision/shadows.h"
#include "autocast/precision/sites.h"
#include "env/backends.h"
#include "env/entry.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/dispatcher.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::autocast {
namespace {

/// A scope for the check's own ops, which it hides from the op rules, autocast and profilers.
class CheckWork {
  compat::PlainOps plain_;
  compat::ExcludeKeys no_autocast_{c10::autocast_dispatch_keyset};
  at::DisableRecordFunctionGuard unrecorded_;
};

/// Shadows kept for the next step's check. Two calls with the same weights round alike, so data
/// from one, such as a policy's old log-probabilities, show their error only after an update.
thread_local Shadows carried_shadows;

class HarmCheck {
 public:
  HarmCheck(c10::Device device, int64_t decisions_made)
      : device_(device),
        shadows_(std::exchange(carried_shadows, {})),
        decisions_before_(decisions_made) {}
  HarmCheck(const HarmCheck&) = delete;
  HarmCheck& operator=(const HarmCheck&) = delete;
  /// Schedules the next checks even if the thread exits in the middle of this one.
  ~HarmCheck() { schedule_next(); }

  void follow(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack,
              c10::function_ref<void()> run);
  void follow_upcast(at::Tensor& result, bool is_output, c10::function_ref<void()> upcast);
  void follow_materializing(c10::function_ref<void()> work);
  void judge_roots(const std::vector<at::Tensor>& roots);
  void conclude(Context& context, bool has_backward);

  bool is_in_op() const { return is_in_op_; }
  bool meets_capture() const { return env::is_capturing_graph(device_); }
  void note_lowered(const LoweredCall& call) { lowered_ = call; }
  bool is_over() const { return is_spent_ || (!uses_.empty() && shadows_.empty()); }

 private:
  struct SiteUses {
    int64_t calls = 0;
    /// The share of the site's budget of calls that is used. Above 1, the check has seen enough.
    double spent = 0;
  };
  struct Finding {
    Harm harm;
    TensorError cause;
  };

  /// Runs `work`, and gives the check up if it throws. A check needs more memory than the program
  /// does, and must not make the program fail.
  void attempt(Context& context, c10::function_ref<void()> work);
  bool mends_failure(Context& context, FollowedOp& failed);
  /// Returns whether the next step is checked.
  bool schedule_next();
  void count_use(Site& site, bool has_shadowed_input);
  /// Moves sites to fp32 if the harm is serious and certain, and returns whether it was.
  bool weigh(const Harm& harm, const TensorError& cause, bool is_certain);
  void mend(const Harm& harm, const TensorError& cause);

  c10::Device device_;
  Shadows shadows_;
  std::unordered_map<Site*, SiteUses> uses_;
  LoweredCall lowered_;
  /// Harm to values with gradients. It stands only if no backward pass follows with a loss to
  /// judge.
  std::optional<Finding> suspicion_;
  double nearest_to_harm_ = 0;
  double residual_error_ = 0;
  int64_t decisions_before_;
  bool is_in_op_ = false;
  bool is_spent_ = false;
};

void HarmCheck::attempt(Context& context, c10::function_ref<void()> work) {
  const CheckWork own;
  try {
    work();
  } catch (const c10::Error& error) {
    context.check_failure_warning.print(
        c10::str("a check against fp32 was given up: ", error.what_without_backtrace()));
    shadows_.clear();
    is_spent_ = true;
  }
}

// A recurrence is followed for longer than calls that have nothing to do with each other.
void HarmCheck::count_use(Site& site, bool has_shadowed_input) {
  SiteUses& uses = uses_[&site];
  ++uses.calls;
  const double most_calls = (site.in_training != nullptr ? 8 : 128) * (has_shadowed_input ? 32 : 1);
  uses.spent += 1 / most_calls;
  is_spent_ |= uses.spent > 1;
}

void HarmCheck::mend(const Harm& harm, const TensorError& cause) {
  // The next step is checked too, so moving too few sites now is safe.
  for (Site* site : cause.blame.sites_to_move(harm.size, 0.75 * harm.limit)) {
    site->move_to_fp32(harm.reason());
  }
}

bool HarmCheck::weigh(const Harm& harm, const TensorError& cause, bool is_certain) {
  if (!harm.is_serious(cause)) {
    if (is_certain && harm.size <= harm.limit) {
      nearest_to_harm_ = std::max(nearest_to_harm_, harm.size / harm.limit);
    }
    return false;
  }
  if (!is_certain) {
    suspicion_ = Finding{harm, cause};
    return false;
  }
  mend(harm, cause);
  return true;
}

bool HarmCheck::mends_failure(Context& context, FollowedOp& failed) {
  bool mends = false;
  attempt(context, [&] {
    const FollowedOp::Outcome outcome = failed.fail();
    mends = weigh(outcome.harm, outcome.cause, /*is_certain=*/true);
    if (mends) shadows_.overwrite_tensors();
  });
  return mends;
}

void HarmCheck::follow(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                       c10::function_ref<void()> run) {
  is_in_op_ = true;
  const auto leave = c10::make_scope_exit([&] { is_in_op_ = false; });
  std::optional<FollowedOp> followed;
  attempt(context, [&] {
    followed.emplace(context, op, torch::jit::last(stack, op.schema().arguments().size()),
                     shadows_);
  });
  lowered_ = {};
  const SiteCursor cursor = thread_site_cursor();
  const size_t below_op = stack.size() - op.schema().arguments().size();
  const auto run_again = [&] {
    stack.resize(below_op);
    stack.insert(stack.end(), followed->arguments().begin(), followed->arguments().end());
    thread_site_cursor() = cursor;
    run();
  };
  try {
    run();
  } catch (const c10::Error&) {
    // Rounding can make an op throw, as when it leaves a matrix indefinite for a factorization.
    if (!followed || !mends_failure(context, *followed)) throw;
    return run_again();
  }
  if (!followed) return;

  const size_t returns = op.schema().returns().size();
  if (lowered_.site != nullptr) count_use(*lowered_.site, followed->has_shadowed_input());
  bool has_mended = false;
  attempt(context, [&] {
    const auto returned = torch::jit::last(stack, returns);
    const FollowedOp::Outcome outcome = followed->finish(returned, lowered_);
    followed->drop_own_references();
    shadows_.after_op(followed->inputs(), returned);
    if (lowered_.site != nullptr) {
      watch_gradient_closely(context, returned.front().toTensor(), *lowered_.site,
                             outcome.input_square * lowered_.shape.rows);
    }
    residual_error_ = std::max(residual_error_, outcome.residual_error);
    if (!weigh(outcome.harm, outcome.cause, outcome.is_certain)) return;
    followed->correct_choices();
    shadows_.overwrite_tensors();
    has_mended = true;
  });
  if (!has_mended || lowered_.site == nullptr || !lowered_.site->is_in_fp32()) return;
  // Run the product again in fp32, or its backward pass would be as wrong as its result was.
  run_again();
  attempt(context, [&] { followed->correct_product(stack.back().toTensor()); });
}

void HarmCheck::follow_upcast(at::Tensor& result, bool is_output,
                              c10::function_ref<void()> upcast) {
  Shadows::Parcel shadow;
  {
    const CheckWork own;
    shadows_.before_op({result}, {});
    if (env::is_16_bit(result.scalar_type())) shadow = shadows_.pack(result);
  }
  {
    const compat::ExcludeKeys unseen(compat::kCheckKey);
    upcast();
  }
  const CheckWork own;
  shadows_.unpack(result, std::move(shadow));
  shadows_.after_op({}, {});
  const TensorError* error = shadows_.note<TensorError>(result);
  if (error == nullptr || !is_output || result.numel() < 8) return;
  const Harm harm = harm_to_spread(error->deviation, "a result of its region");
  if (!weigh(harm, *error, /*is_certain=*/!result.requires_grad())) return;
  shadows_.exact(result);
  materialize(result);
  shadows_.after_op({}, {});
  shadows_.overwrite_tensors();
}

void HarmCheck::follow_materializing(c10::function_ref<void()> work) {
  const CheckWork own;
  shadows_.before_op({}, {});
  work();
  shadows_.after_op({}, {});
}

void HarmCheck::judge_roots(const std::vector<at::Tensor>& roots) {
  for (const at::Tensor& root : roots) {
    const TensorError* error = shadows_.note<TensorError>(root);
    if (error == nullptr || root.numel() == 1) continue;
    weigh(harm_to_values(error->deviation, "the root of a backward pass"), *error, true);
  }
}

bool HarmCheck::schedule_next() {
  bool comes_at_once = false;
  for (const auto& [site, uses] : std::exchange(uses_, {})) {
    comes_at_once |= site->schedule(uses.calls, nearest_to_harm_ > 0.5);
  }
  return comes_at_once;
}

void HarmCheck::conclude(Context& context, bool has_backward) {
  if (suspicion_ && !has_backward) mend(suspicion_->harm, suspicion_->cause);
  std::set<SiteRegistry*> registries;
  for (const auto& [site, uses] : uses_) registries.insert(site->registry);
  if (schedule_next() && has_backward) {
    shadows_.keep_only_data();
    carried_shadows = std::move(shadows_);
  }
  if (has_backward) context.loss_trigger.arm(residual_error_ / harm_to_values({}, "").limit);
  if (context.all_sites.decisions_made == decisions_before_) return;
  for (SiteRegistry* registry : registries) registry->check_all_again(/*at_once=*/true);
}

thread_local std::unique_ptr<HarmCheck> thread_check;

void end_check(Context& context, bool has_backward) {
  const std::unique_ptr<HarmCheck> check = std::move(thread_check);
  compat::set_key_included(compat::kCheckKey, false);
  if (check) check->conclude(context, has_backward);
}

void on_checked_op(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  Context& context = env::entry_context<Context>();
  const compat::ExcludeKeys inner_ops(compat::kCheckKey);
  const auto run = [&] {
    op.redispatchBoxed(
        keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, compat::kCheckKey), stack);
  };
  if (compat::is_in_backward_pass()) return watch_backward_op(context, op, *stack, run);
  if (thread_check && thread_check->meets_capture()) {
    end_check(context, /*has_backward=*/false);
  }
  if (!thread_check) {
    // Outside backward, the key is on only because a guard restored it after the check ended.
    if (context.backward_passes.running == 0) compat::set_key_included(compat::kCheckKey, false);
    return run();
  }
  thread_check->follow(context, op, *stack, run);
  if (thread_check->is_over()) end_check(context, /*has_backward=*/false);
}

}  // namespace

void register_check_key() { compat::register_fallback<&on_checked_op>(compat::kCheckKey); }

bool is_checking() { return thread_check != nullptr; }

void end_lapsed_check(Context& context) {
  if (thread_check && !thread_check->is_in_op() && !compat::is_in_backward_pass()) {
    end_check(context, /*has_backward=*/false);
  }
}

void run_lowered_product(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                         const LoweredCall& call, bool is_due, c10::function_ref<void()> run) {
  const auto run_and_note = [&] {
    run();
    // The product may have overflowed, and run again in fp32.
    if (!call.site->is_in_fp32()) thread_check->note_lowered(call);
  };
  if (compat::is_in_backward_pass()) return run();
  if (thread_check && thread_check->is_in_op()) return run_and_note();
  if (!is_due) return run();
  register_check_key();
  const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  thread_check = std::make_unique<HarmCheck>(tensors_among(arguments).front().device(),
                                             context.all_sites.decisions_made);
  compat::set_key_included(compat::kCheckKey, true);
  const compat::ExcludeKeys inner_ops(compat::kCheckKey);
  thread_check->follow(context, op, stack, run_and_note);
}

void follow_upcast(at::Tensor& result, bool is_output, c10::function_ref<void()> upcast) {
  if (!thread_check || thread_check->is_in_op() || thread_check->meets_capture() ||
      !result.defined())
    return upcast();
  thread_check->follow_upcast(result, is_output, upcast);
}

void follow_materializing(c10::function_ref<void()> work) noexcept {
  if (!thread_check || thread_check->is_in_op() || thread_check->meets_capture()) return work();
  try {
    thread_check->follow_materializing(work);
  } catch (const std::exception&) {
    drop_check();
    work();
  }
}

void close_check(Context& context, const std::vector<at::Tensor>& roots) {
  if (!thread_check) return;
  thread_check->judge_roots(roots);
  end_check(context, /*has_backward=*/true);
}

void drop_check() {
  thread_check = nullptr;
  carried_shadows.clear();
  compat::set_key_included(compat::kCheckKey, false);
}

}  // namespace mezzo::detail::autocast
