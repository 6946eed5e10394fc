#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "mezzo/kernels/loss_scale.h"

namespace mezzo::detail::session {

/// What a run needs in order to resume, beside its model, optimizer and random state.
struct SessionState {
  int64_t global_steps = 0;  ///< Updates, applied or skipped.
  int64_t skipped_steps = 0;
  int64_t global_samples = 0;
  std::optional<kernels::LossScale> loss_scale;

  int64_t scheduled_updates = 0;  ///< The schedule's position.
  bool program_sets_rates = false;

  int64_t accumulation_steps = 1;
  int64_t pending_steps = 0;  ///< Micro-batches since the last update.
  /// The fp32 sum of their gradients, for each parameter of the optimizer. Some may be undefined.
  std::vector<at::Tensor> pending_gradients;

  /// The precision decisions, from autocast::saved_decisions().
  std::string decisions{};  // NOLINT(readability-redundant-member-init): it may be left out.
  /// Its number in a converted program's logs. 0 leaves that as it is.
  int optimizer_number = 0;
};

}  // namespace mezzo::detail::session
