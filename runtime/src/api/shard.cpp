// mezzo::shard, which shards a layer before the rest of its model is built.
#include "api/context.h"
#include "mezzo/ranks.h"
#include "params/param_state.h"
#include "zero/registration.h"

namespace mezzo::detail {

void shard_module(ModelRef model) {
  Context& context = current_context();
  if (model.module == nullptr || world_size() == 1) return;
  // An engine's config is not known yet. Registering the model later places the layer again.
  config::Zero options;
  options.stage = 3;
  options.parameter_persistence = 0;
  zero::register_model(context, *model.module, options, params::Priority::layer);
}

}  // namespace mezzo::detail
