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

// ParamState only points to these, for the layers above.
namespace mezzo::detail::autocast {

class Context;
struct Site;
}  // namespace mezzo::detail::autocast
namespace mezzo::detail::session {
struct DeferredClip;
struct OptimizerState;
}  // namespace mezzo::detail::session

namespace mezzo::detail::params {

/// How a parameter came to the ranks' notice. A later one overrules the options of an earlier.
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
  /// The same for earlier micro-batches.
  at::Tensor carried;
  bool is_carrying = false;
  bool had_gradient = false;
  int64_t version_after_backward = 0;
  /// The last step that saw the parameter, or 0 if a backward pass has come since, and what it saw.
  int64_t step = 0;
  compat::WeakTensor stepped_gradient;
  int64_t stepped_version = 0;
};

/// The gradients of the micro-batches since the last update. See session/accumulator.h.
struct GradientSum {
  std::optional<GradientParts> total;
  /// The latest micro-batch's gradient, from before the program clipped it.
  std::optional<GradientParts> unclipped;
  /// Set, to the version of `.grad()`, while that already holds the mean of them all.
  std::optional<int64_t> preview;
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
  /// Since the optimizer last changed, if it has.
  std::optional<int64_t> steps_held;
};

/// What one context knows of a parameter that it trains.
struct TrainingState {
  const env::Context* context = nullptr;
  FoundInf found_inf;
  GradientSum sum;
  /// The clips by value and by norm that are still owed to the sum.
  std::array<std::shared_ptr<const session::DeferredClip>, 2> deferred_clips;
  LastOptimizer last_optimizer;
  SkipHistory failed_checks;
  /// Where decisions about its precision are kept.
  autocast::Site* site = nullptr;

  // An optimizer is known by its first parameter, since the object itself may be rebuilt.
  std::shared_ptr<session::OptimizerState> optimizer_state;
  SkipHistory optimizer_skips;
};

/// Its number in an audit's record, and that of its optimizer.
struct AuditedParam {
  int number = 0;
  int optimizer = 0;
  bool was_nudged = false;
};

/// All that the runtime knows of one parameter. It keeps the tensor no longer than the program
/// does.
struct ParamState {
  compat::WeakTensor parameter;
  /// Empty unless its model is attached.
  std::string name;
  /// Null while it is on this process alone.
  std::unique_ptr<ParamStorage> storage;
  std::optional<MasterRecord> master;
  /// The context of the engine that updates it. Where two do, it is the last to have claimed it.
  std::weak_ptr<env::Context> engine;
  /// One for each context that trains it, which is nearly always one.
  std::list<TrainingState> training;
  /// The buffer journal's number for the last step that held it, or 0.
  int64_t last_step = 0;
  std::optional<AuditedParam> audited;

  // The rest is set once the ranks train it together.

  /// The same on all ranks.
  uint64_t number = 0;
  config::Zero options;
  Priority priority = Priority::first_step;
  /// Set during a backward pass of mezzo's, which it tells that the gradient is there.
  std::function<void()> on_gradient;
};

}  // namespace mezzo::detail::params
