#include "mezzo/kernels/attention_cpu.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "cpu/attention_loops.h"

namespace mezzo::kernels {
namespace attention {
namespace {

const Loops& loops() {
#ifdef MEZZO_WITH_HIGHWAY
  return highway_loops();
#else
  throw std::logic_error("mezzo was built without Highway, which its CPU attention needs.");
#endif
}

void check(const Problem& problem) {
  using std::to_string;
  const int64_t least = std::min({problem.batch, problem.heads, problem.queries, problem.keys});
  if (least < 0) {
    throw std::invalid_argument("Attention needs sizes of 0 or more, but got " + to_string(least) +
                                ".");
  }
  if (problem.head_size < 1 || problem.head_size > kLargestHeadSize) {
    throw std::invalid_argument("Attention needs a head size from 1 to " +
                                to_string(kLargestHeadSize) + ", but got " +
                                to_string(problem.head_size) + ".");
  }
  if (problem.key_heads < 1 || problem.heads % problem.key_heads != 0) {
    throw std::invalid_argument("Attention needs a number of key heads that divides its " +
                                to_string(problem.heads) + " heads, but got " +
                                to_string(problem.key_heads) + ".");
  }
  if (problem.mask.data != nullptr && problem.mask.dtype == Dtype::fp16) {
    throw std::invalid_argument("Attention needs a mask in fp32 or bf16, but got one in fp16.");
  }
}

[[maybe_unused]] bool has_amx() {
#ifdef __x86_64__
  constexpr unsigned kAmxBf16 = 1U << 22;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx & kAmxBf16) != 0;
#else
  return false;
#endif
}

}  // namespace

void forward_on_cpu(const Problem& problem, const Output& output, const Strided<float>& logsumexp,
                    const ParallelFor& parallel_for) {
  check(problem);
  loops().forward(problem, output, logsumexp, parallel_for);
}

void backward_on_cpu(const Problem& problem, const Input& output_gradient, const Input& output,
                     const Strided<const float>& logsumexp, const Gradients& gradients,
                     const ParallelFor& parallel_for) {
  check(problem);
  loops().backward(problem, output_gradient, output, logsumexp, gradients, parallel_for);
}

}  // namespace attention

bool has_fast_attention() {
#ifdef MEZZO_WITH_HIGHWAY
  static const bool is_fast = !attention::has_amx();
  return is_fast;
#else
  return false;
#endif
}

}  // namespace mezzo::kernels
