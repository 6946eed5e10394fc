// The 16-bit values that a proxy's owner already has. See Note [Proxies].
#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::autocast {

class Context;

/// Whether `tensor` is a proxy whose owner has its values in the context's 16-bit type.
bool has_rounded_form(Context& context, const at::Tensor& tensor);

/// Those values, with the shape of `tensor` and no history. Undefined if there are none.
at::Tensor rounded_view_of(Context& context, const at::Tensor& tensor);

}  // namespace mezzo::detail::autocast
