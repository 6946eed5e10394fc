#include "optim/groups.h"

#include "mezzo/export.h"
#include "mezzo/optim.h"

namespace mezzo::detail::optim {

// LibTorch's add_param_group is not virtual, so the linker sends a program's calls of it here.
MEZZO_API void
add_group_through_base(torch::optim::Optimizer& optimizer, const torch::optim::OptimizerParamGroup& group) __asm__(
    "__wrap__ZN5torch5optim9Optimizer15add_param_groupERKNS0_19OptimizerParamGroupE");

void add_group_through_base(torch::optim::Optimizer& optimizer,
                            const torch::optim::OptimizerParamGroup& group) {
  if (auto* lion = dynamic_cast<mezzo::optim::Lion*>(&optimizer))
    return lion->add_param_group(group);
  if (auto* lamb = dynamic_cast<mezzo::optim::Lamb*>(&optimizer))
    return lamb->add_param_group(group);
  optimizer.add_param_group(group);
}

}  // namespace mezzo::detail::optim
