#include "mezzo/capture.h"

#include <string>

#include "amp/trainer.h"
#include "api/context.h"
#include "autocast/frozen_weights.h"
#include "autocast/region.h"
#include "mezzo/error.h"

namespace mezzo::detail {
namespace {

/// What a replay could not repeat, and how to do without it. Null if there is nothing.
const char* obstacle_to_capture(Context& context) {
  if (context.job.is_distributed()) return "the ranks exchange their gradients; run one process";
  if (context.settings().has_config) return "a config controls each step; run without one";
  if (!context.masters.lowered_parameters().empty())
    return "the model has 16-bit weights; set MEZZO_PRECISION=fp32";
  if (autocast::current_mode() == RegionMode::lowered)
    return "a region is open; set MEZZO_PRECISION=fp32";
  return nullptr;
}

}  // namespace

void prepare_capture() {
  Context& context = current_context();
  if (context.is_plain()) return;
  if (const char* obstacle = obstacle_to_capture(context))
    throw Error(std::string("a CUDA graph cannot be captured while ") + obstacle + ".");
  // A graph keeps the addresses that it saw.
  for (const auto& [parameter, state] : context.params.all()) autocast::join_if_split(parameter);
  env::Settings& settings = context.settings();
  settings.precision = Precision::fp32;
  settings.can_change = false;
  settings.announcement = "mezzo: precision fp32 from now on (the program captures a CUDA graph)";
  context.announce();
  context.trainer().set_policy(amp::loss_scale_policy(context));
}

}  // namespace mezzo::detail
