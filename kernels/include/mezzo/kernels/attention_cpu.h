// Flash attention in bf16. It means what LibTorch's CPU kernel means, so that either backward can
// follow either forward.
#pragma once

#include <cstdint>

#include "mezzo/kernels/cpu.h"
#include "mezzo/kernels/dtype.h"

namespace mezzo::kernels {
namespace attention {

/// A tensor over [batch, head, row]. Strides count elements, and each row is contiguous.
template <typename Element>
struct Strided {
  Element* data = nullptr;
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t row_stride = 0;
};

/// Rows of `head_size` bf16 values.
using Input = Strided<const void>;
using Output = Strided<void>;

/// Added to the scaled scores, over [batch, head, query, key]. Any stride may be 0.
struct Mask {
  const void* data = nullptr;  ///< Null if there is no mask.
  Dtype dtype = Dtype::fp32;   ///< fp32 or bf16.
  int64_t batch_stride = 0;
  int64_t head_stride = 0;
  int64_t query_stride = 0;
  int64_t key_stride = 0;
};

inline constexpr int64_t kLargestHeadSize = 256;

struct Problem {
  int64_t batch = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;  ///< Each serves `heads / key_heads` neighbouring heads.
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t head_size = 0;  ///< From 1 to kLargestHeadSize.
  float scale = 1;
  bool is_causal = false;  ///< Query i sees the keys up to i.
  Input query;             ///< [batch, heads, queries]
  Input key;               ///< [batch, key_heads, keys]
  Input value;             ///< [batch, key_heads, keys]
  Mask mask;
};

struct Gradients {
  Output query;
  Output key;
  Output value;
};

// Both passes overwrite all of their results, which do not depend on how `parallel_for` shares the
// work. They keep no state, so threads may call them at once. They throw std::invalid_argument for
// a problem that breaks the rules above, and std::logic_error in a build without Highway.

/// A query whose scores are all -inf gets 0 in both results.
void forward_on_cpu(const Problem& problem, const Output& output, const Strided<float>& logsumexp,
                    const ParallelFor& parallel_for);

void backward_on_cpu(const Problem& problem, const Input& output_gradient, const Input& output,
                     const Strided<const float>& logsumexp, const Gradients& gradients,
                     const ParallelFor& parallel_for);

}  // namespace attention

/// Whether the passes above are faster than LibTorch's, which are fast only with AMX.
bool has_fast_attention();

}  // namespace mezzo::kernels
