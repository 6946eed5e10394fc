// A program may clip only when it sees a large norm. If that was not in the last micro-batch, the
// clip is still owed to the batch's gradient.
#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <vector>

#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::session {

class Context;

/// One of the program's clips.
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
/// Makes each clip that is owed to one of `parameters`, once.
void run_deferred_clips(Context& context, const std::vector<at::Tensor>& parameters);

}  // namespace mezzo::detail::session
