#include "api/program_type.h"

#include "amp/trainer.h"

namespace mezzo::detail {

void follow_program_type(Context& context, c10::ScalarType type) {
  if (!context.fix_precision_as(type)) return;
  context.trainer().set_policy(amp::loss_scale_policy(context));
}

}  // namespace mezzo::detail
