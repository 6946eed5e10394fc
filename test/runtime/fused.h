// Tests of the fusions, which are on at any size.
#pragma once

#include <ATen/record_function.h>

#include "autocast/fusion/fusions.h"
#include "autocast/fusion/lazy_tensor.h"
#include "fixture.h"
#include "torch_compat/views.h"

namespace mezzo::test {

inline bool is_deferred(const Tensor& tensor) {
  return detail::autocast::any_expression_of(tensor) != nullptr;
}

/// The most bytes that any one op has allocated since it was made.
class LargestTensor {
 public:
  LargestTensor()
      : handle_(at::addThreadLocalCallback(
            at::RecordFunctionCallback(nullptr, note).needsOutputs(true))) {
    largest = 0;
  }
  LargestTensor(const LargestTensor&) = delete;
  LargestTensor& operator=(const LargestTensor&) = delete;
  ~LargestTensor() { at::removeCallback(handle_); }

  static size_t bytes() { return largest; }

 private:
  static void note(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
    for (const c10::IValue& result : call.outputs()) {
      if (!result.isTensor() || !result.toTensor().defined()) continue;
      const Tensor& tensor = result.toTensor();
      if (is_deferred(tensor) || !tensor.has_storage()) continue;
      largest = std::max(largest.load(), tensor.storage().nbytes());
    }
  }

  static inline std::atomic<size_t> largest;
  at::CallbackHandle handle_;
};

/// Counts the fused kernels that run while it lives.
class FusedKernels {
 public:
  FusedKernels() : handle_(at::addThreadLocalCallback(at::RecordFunctionCallback(note))) {
    launched = 0;
  }
  FusedKernels(const FusedKernels&) = delete;
  FusedKernels& operator=(const FusedKernels&) = delete;
  ~FusedKernels() { at::removeCallback(handle_); }

  static size_t count() { return launched; }

 private:
  static std::unique_ptr<at::ObserverContext> note(const at::RecordFunction& call) {
    launched += std::string_view(call.name()) == "mezzo::kernel::fused" ? 1 : 0;
    return nullptr;
  }

  static inline std::atomic<size_t> launched;
  at::CallbackHandle handle_;
};

class Fused : public OnDevice {
 protected:
  using Formula = std::function<Tensor(const std::vector<Tensor>&)>;

  void SetUp() override {
    OnDevice::SetUp();
    choose("always");
  }

  /// Chunks have 8 rows or columns.
  static void choose(const std::string& request, const std::string& max_logits_mib = "") {
    test_context().fusions() = detail::autocast::choose_fusions(request, max_logits_mib);
    test_context().fusions().chunk_elements = 8;
  }

  /// Backward passes are deferred only once a product has run in 16 bits.
  static void lower_a_product() {
    autocast([] { return full({2, 2}, 1).mm(full({2, 2}, 1)); });
  }

  /// How many fused kernels have differed from LibTorch's ops, which then hid their results.
  static size_t failed_comparisons() { return test_context().kernel_verdicts.tries.size(); }

  /// Its values are exact in the region's type.
  static Tensor exact_parameter(torch::IntArrayRef sizes) {
    return randn(sizes).to(low()).to(torch::kFloat).requires_grad_();
  }

  static Tensor classes(torch::IntArrayRef sizes, int64_t count) {
    return torch::randint(count, sizes, torch::kLong).to(device());
  }

  /// A region's result that holds `values`, which are exact in 16 bits.
  static Tensor from_region(const Tensor& values) {
    const Tensor low_values = values.to(low());
    return autocast([&] { return low_values.clone(); });
  }

  /// Compares the result and every gradient with those of `reference` in fp64.
  static void expect_like_fp64(const Formula& formula, const Formula& reference,
                               const std::vector<Tensor>& leaves, double limit) {
    std::vector<Tensor> doubles;
    for (const Tensor& leaf : leaves) {
      leaf.mutable_grad().reset();
      doubles.push_back(leaf.detach().to(torch::kDouble).requires_grad_(leaf.requires_grad()));
    }
    const Tensor result = formula(leaves), expected = reference(doubles);
    const Tensor seed = torch::rand(result.sizes()).to(device()) + 0.5;
    backward((result * seed).sum() / 16);
    ((expected * seed).sum() / 16).backward();
    EXPECT_TRUE(near(result, expected.to(torch::kFloat), limit));
    for (size_t i = 0; i < leaves.size(); ++i) {
      if (!leaves[i].requires_grad()) continue;
      EXPECT_TRUE(near(leaves[i].grad(), doubles[i].grad().to(torch::kFloat), limit)) << i;
    }
  }

  /// The same for one formula, which runs in a region for all but fp64.
  static void expect_like_fp64(const Formula& formula, const std::vector<Tensor>& leaves) {
    const auto in_region = [&](const auto& all) { return autocast([&] { return formula(all); }); };
    expect_like_fp64(in_region, formula, leaves, tolerance());
  }

  /// The same for the size of the formula's gradients, which takes a second derivative.
  static void expect_penalty_like_fp64(const Formula& formula, const std::vector<Tensor>& leaves) {
    const auto penalty = [](const std::vector<Tensor>& gradients) {
      return gradients.front().square().sum();
    };
    expect_like_fp64(
        [&](const auto& all) {
          const Tensor value = autocast([&] { return formula(all); });
          return penalty(grad({value}, {all.front()}, {}, true, /*create_graph=*/true));
        },
        [&](const auto& all) {
          return penalty(torch::autograd::grad({formula(all)}, {all.front()}, {}, true, true));
        },
        leaves, 2 * tolerance());
  }
};

}  // namespace mezzo::test
