#pragma once

#include "mezzo/upcast.h"

namespace mezzo::detail::autocast {

class Context;

/// Makes the 16-bit tensors that `each` visits fp32. Views that shared a base still share one.
/// `leaves_region` says that they are the results of the region that this thread is still in.
void upcast_results(Context& context, c10::function_ref<void(TensorEdit)> each, bool leaves_region);

}  // namespace mezzo::detail::autocast
