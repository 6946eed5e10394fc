#include "autocast/fusion/expression.h"

#include <algorithm>

#include "mezzo/error.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::autocast {

size_t Expression::aliases_of(const at::Tensor& tensor) const {
  return std::count_if(inputs_and_versions_.begin(), inputs_and_versions_.end(),
                       [&](auto& input) { return compat::shares_storage(input.first, tensor); });
}

void check_version(const at::Tensor& input, int64_t version) {
  if (input._version() == version) return;
  throw Error(c10::str("a tensor of ", input.numel(),
                       " elements was changed in place, outside its region or on another thread, "
                       "before a fused op had read it.\nChange a clone of it, or set "
                       "MEZZO_FUSIONS=none."));
}

void Expression::check_inputs() const {
  for (const auto& [input, version] : inputs_and_versions_) check_version(input, version);
}

at::Tensor Expression::watch(const at::Tensor& input) {
  if (!input.defined()) return {};
  return inputs_and_versions_.emplace_back(input.tensor_data(), input._version()).first;
}

}  // namespace mezzo::detail::autocast
