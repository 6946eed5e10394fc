#include "mezzo/attach.h"

#include "env/environment.h"
#include "env/settings.h"
#include "params/model_registry.h"
#include "params/statistics.h"
#include "session/session.h"
#include "zero/param_state.h"
#include "zero/registration.h"

namespace mezzo {

void attach(const torch::nn::Module& model) {
  detail::params::model_registry().add(model);
  detail::zero::register_model(model, detail::session::default_zero_options(),
                               detail::zero::Priority::model);
  // Without a config it reads no setting: the program may yet name a 16-bit type.
  if (!detail::env::config_variable().empty() && detail::env::settings().is_fp32()) {
    detail::params::guard_statistics(model);
  }
}

}  // namespace mezzo
