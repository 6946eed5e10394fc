// mezzo::shard.
#include "api/context.h"
#include "mezzo/ranks.h"
#include "params/param_state.h"
#include "zero/registration.h"

namespace mezzo::detail {

void shard_module(ModelRef model) {
  Context& context = current_context();
  if (model.module == nullptr || world_size() == 1) return;
  // An engine's config is not known yet. Whatever takes the whole model later places it again.
  config::Zero options;
  options.stage = 3;
  options.parameter_persistence = 0;
  zero::register_model(context, *model.module, options, params::Priority::layer);
}

}  // namespace mezzo::detail
