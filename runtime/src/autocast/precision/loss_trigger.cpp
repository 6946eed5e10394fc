#include "autocast/precision/loss_trigger.h"

#include <algorithm>
#include <cmath>

#include "env/backends.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/streams.h"

namespace mezzo::detail::autocast {

void LossTrigger::arm(double nearness) {
  const std::lock_guard lock(mutex_);
  // A squared loss falls with the square of its residual.
  factor_ = std::min(nearness * nearness, 0.5);
  levels_.threshold = 0;
  copied_.reset();
  is_armed_ = true;
}

void LossTrigger::take_in(double loss) {
  const std::optional<double> factor = std::exchange(factor_, std::nullopt);
  if (!std::isfinite(loss)) return;
  const double size = std::abs(loss);
  const bool has_jumped = levels_.usual > 0 && size > levels_.alarming_ratio * levels_.usual;
  if (factor) {
    levels_.threshold = size * *factor;
  } else if (size < levels_.threshold || has_jumped) {
    levels_.threshold = 0;
    if (has_jumped) levels_.alarming_ratio *= 2;
    sites_.check_all_again(/*at_once=*/has_jumped);
  }
  levels_.usual = levels_.usual > 0 && !has_jumped ? 0.9 * levels_.usual + 0.1 * size : size;
}

void LossTrigger::observe(const at::Tensor& loss) {
  if (!is_armed_ || loss.numel() != 1 || !loss.is_floating_point()) return;
  const std::lock_guard lock(mutex_);
  const compat::PlainOps plain;
  if (!loss.is_cuda() || factor_) return take_in(loss.item<double>());
  if (env::is_capturing_graph(loss.device())) return;
  // Wait a fixed number of passes rather than polling the copy, so that runs are reproducible.
  if (copied_ && --passes_to_wait_ > 0) return;
  if (copied_) {
    compat::wait_for_event(*copied_);
    take_in(arriving_.item<double>());
  }
  arriving_ = loss.to(c10::kCPU, loss.scalar_type(), /*non_blocking=*/true);
  copied_ = compat::event_on(compat::current_stream(loss.device()));
  passes_to_wait_ = 4;
}

LossLevels LossTrigger::levels() {
  const std::lock_guard lock(mutex_);
  return levels_;
}

void LossTrigger::set_levels(const LossLevels& levels) {
  const std::lock_guard lock(mutex_);
  factor_.reset();
  copied_.reset();
  levels_ = levels;
  is_armed_ = levels.usual > 0;
}

}  // namespace mezzo::detail::autocast
