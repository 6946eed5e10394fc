#include "api/program_type.h"

#include "amp/trainer.h"
#include "env/settings.h"

namespace mezzo::detail {

void follow_program_type(c10::ScalarType type) {
  if (!env::fix_precision_as(type)) return;
  amp::default_trainer()->set_policy(amp::default_policy());
}

}  // namespace mezzo::detail
