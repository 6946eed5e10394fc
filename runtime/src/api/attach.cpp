#include "mezzo/attach.h"

#include "api/context.h"
#include "env/environment.h"
#include "params/param_state.h"
#include "params/statistics.h"
#include "zero/registration.h"

namespace mezzo {

void attach(const torch::nn::Module& model) {
  detail::Context& context = detail::current_context();
  context.attach(model);
  detail::zero::register_model(context, model, context.zero_options(),
                               detail::params::Priority::model);
  // Without a config, leave the settings unchosen: the program may yet name a 16-bit type.
  if (!detail::env::config_variable().empty() && context.settings().is_fp32()) {
    detail::params::guard_statistics(context, model);
  }
}

}  // namespace mezzo
