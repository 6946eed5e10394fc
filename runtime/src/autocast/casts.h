#pragma once

#include "autocast/activations.h"
#include "autocast/op_arguments.h"
#include "autocast/op_traits.h"
#include "mezzo/autocast.h"

namespace mezzo::detail::autocast {

class Context;

/// Whether this is `q.bmm(k.transpose(1, 2))`. Its result becomes fp32 at once, and not at the
/// softmax, because nn::MultiheadAttention refuses to apply a padding mask to 16-bit scores.
bool makes_scores(const OpTraits& op, const OpArguments& arguments);

/// Whether this is `result += bias`, as in nn::Linear.
bool adds_bias(Context& context, const OpTraits& op, const OpArguments& arguments);

ResultKind result_kind_of(Context& context, const OpTraits& op, const OpArguments& arguments);

/// Returns `tensor` in the region's 16-bit type. `elements_used` is as in WeightCopies::lower.
at::Tensor lowered(Context& context, const at::Tensor& tensor, int64_t elements_used);

/// Casts a call's arguments as its rule asks, in a region of the given mode.
void cast_arguments(Context& context, const OpTraits& op, RegionMode mode, OpArguments& arguments);

}  // namespace mezzo::detail::autocast
