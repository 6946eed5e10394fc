#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <bitset>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "config/config.h"
#include "env/context.h"
#include "params/gradient_parts.h"
#include "params/master_block.h"
#include "params/param_storage.h"
#include "torch_compat/weak_tensor.h"

// ParamState only points to these types from the layers above.
namespace mezzo::detail::autocast {
struct Site;
}  // namespace mezzo::detail::autocast
namespace mezzo::detail::session {
struct DeferredClip;
struct OptimizerState;
}  // namespace mezzo::detail::session

namespace mezzo::detail::params {

/// What registered a parameter for distributed training. The ZeRO options of a later enumerator
/// override those of an earlier one.
enum class Priority { first_step, layer, model, engine };

/// The fp32 master of a 16-bit parameter that is not sharded. See Note [Masters].
struct MasterRecord {
  std::shared_ptr<MasterBlock> block;
  /// Where in the block the parameter was last seen.
  at::Tensor rounded;
  /// Set while the parameter holds its master, as during an optimizer's own step.
  bool is_widened = false;
};

/// Whether the gradient has overflowed since it was last cleared. See amp/found_inf.h.
struct FoundInf {
  bool has_seen_backward = false;
  /// One int on the device.
  at::Tensor flag;
  /// The flag carried over from earlier micro-batches.
  at::Tensor carried;
  bool is_carrying = false;
  bool had_gradient = false;
  int64_t version_after_backward = 0;
  /// The last step that saw the parameter, or 0 if a backward pass has run since. The next two
  /// fields identify the gradient that this step saw.
  int64_t step = 0;
  compat::WeakTensor stepped_gradient;
  int64_t stepped_version = 0;
};

/// The gradients of the micro-batches since the last update. See session/accumulator.h.
struct GradientSum {
  std::optional<GradientParts> total;
  /// The latest micro-batch's gradient, from before the program clipped it.
  std::optional<GradientParts> unclipped;
  /// While `.grad()` already holds the mean of all micro-batches, this is its version.
  std::optional<int64_t> preview;
  /// For a sharded total that one rank may read alone: a proxy, and the parts that it stands for.
  at::Tensor readable;
  std::shared_ptr<GradientParts> readable_parts;
};

/// Which of the latest steps were skipped. See amp/skip_counter.h.
struct SkipHistory {
  std::bitset<40> latest;
  size_t length = 0;
  int streak = 0;
};

/// Which optimizer last stepped a parameter. See session/optimizer_states.h.
struct LastOptimizer {
  std::shared_ptr<session::OptimizerState> state;
  const void* address = nullptr;  ///< Only compared.
  /// Steps since the parameter changed optimizer. Empty if it never has.
  std::optional<int64_t> steps_held;
};

/// What one context knows of a parameter that it trains.
struct TrainingState {
  const env::Context* context = nullptr;
  FoundInf found_inf;
  GradientSum sum;
  /// The clips by value and by norm that have yet to be applied to the sum.
  std::array<std::shared_ptr<const session::DeferredClip>, 2> deferred_clips;
  LastOptimizer last_optimizer;
  SkipHistory failed_checks;
  /// Holds the precision decisions for ops on this weight. See Note [Sites].
  autocast::Site* site = nullptr;

  // An optimizer is known by its first parameter, since the object itself may be rebuilt.
  std::shared_ptr<session::OptimizerState> optimizer_state;
  SkipHistory optimizer_skips;
};

/// The numbers of a parameter and of its optimizer in an audit's record.
struct AuditedParam {
  int number = 0;
  int optimizer = 0;
  bool was_nudged = false;
};

/// Keeps a frozen weight from being split and joined again and again. See Note [Frozen weights].
struct SplitHistory {
  /// How often it must be used as an ordinary tensor before it is split again, and the time after.
  int64_t uses_to_wait = 0;
  int64_t next_wait = 0;
  bool is_inexact = false;
  bool has_pointer = false;
};

/// Everything that the runtime knows about one parameter. It does not keep the tensor alive.
struct ParamState {
  compat::WeakTensor parameter;
  /// Empty unless its model is attached.
  std::string name;
  /// Null unless the parameter is replicated or sharded. Context::storage_of() covers both cases.
  std::unique_ptr<ParamStorage> storage;
  std::optional<MasterRecord> master;
  /// The context of the engine that updates it. If two engines do, this is the later one.
  std::weak_ptr<env::Context> engine;
  /// One for each context that trains it, which is nearly always one.
  std::list<TrainingState> training;
  /// The buffer journal's number for the last step that held it, or 0.
  int64_t last_step = 0;
  /// Whether some context has found that 16 bits harm its products.
  bool was_moved_to_fp32 = false;
  SplitHistory splits;
  std::optional<AuditedParam> audited;

  // The rest is set only for distributed parameters.

  /// Identifies the parameter across ranks.
  uint64_t number = 0;
  /// Parameters with the same number here travel together at stage 3.
  uint64_t layer = 0;
  /// Whether ops other than products use it at every step, so that it is not worth rounding.
  bool stays_fp32 = false;
  config::Zero options;
  Priority priority = Priority::first_step;
  /// Set during mezzo's backward pass. Autograd's hook calls it when the gradient is ready.
  std::function<void()> on_gradient;
};

}  // namespace mezzo::detail::params
