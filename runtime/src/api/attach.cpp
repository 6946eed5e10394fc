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
  detail::model_registry().add(model);
  detail::register_model(model, detail::default_zero_options(), detail::Priority::model);
  // Without a config it reads no setting: the program may yet name a 16-bit type.
  if (!detail::config_variable().empty() && detail::settings().is_fp32()) {
    detail::guard_statistics(model);
  }
}

}  // namespace mezzo
