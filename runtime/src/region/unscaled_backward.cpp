#include "region/unscaled_backward.h"

#include <atomic>
#include <cstdio>

#include "support/settings.h"

namespace mezzo::detail {
namespace {

std::atomic<int> active_scopes{0};

}  // namespace

ScaledBackwardScope::ScaledBackwardScope() { ++active_scopes; }

ScaledBackwardScope::~ScaledBackwardScope() { --active_scopes; }

bool ScaledBackwardScope::is_active() { return active_scopes > 0; }

void warn_if_backward_is_unscaled() {
  static std::atomic<bool> warned{false};
  if (!settings().scales_loss() || ScaledBackwardScope::is_active() || warned.exchange(true))
    return;
  std::fputs(
      "mezzo: warning: a backward pass ran through an fp16 region with no loss scale, so small "
      "gradients become zero. Call mezzo::backward, or set MEZZO_PRECISION=bf16.\n",
      stderr);
}

}  // namespace mezzo::detail
