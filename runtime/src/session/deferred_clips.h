// A program may clip only when it sees a large norm. If it did so in an earlier micro-batch but not
// in the last, the clip is repeated on the batch's gradient before the update.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::session {

class Context;

/// A call of a clip function, which can be repeated.
struct Clip {
  enum class Kind { by_value, by_norm };

  Kind kind;
  std::function<void(const std::vector<at::Tensor>& parameters)> call_again;
};

struct DeferredClip {
  Clip clip;
  std::vector<compat::WeakTensor> parameters;
};

void defer_clip(Context& context, const std::vector<at::Tensor>& parameters, const Clip& clip);
void cancel_clip(Context& context, const std::vector<at::Tensor>& parameters, Clip::Kind kind);
/// Runs each clip that was deferred for one of `parameters`, once.
void run_deferred_clips(Context& context, const std::vector<at::Tensor>& parameters);

}  // namespace mezzo::detail::session
