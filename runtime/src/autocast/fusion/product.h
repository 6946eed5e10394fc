#pragma once

#include "autocast/fusion/expression.h"

namespace mezzo::detail::autocast {

class Context;

/// The expression for a linear layer's result: `input.mm(weights) + bias`, all in 16 bits.
class Product final : public Expression {
 public:
  /// `has_own_weights` says that the weights are a copy, which no optimizer can change.
  Product(Context& context, const at::Tensor& input, const at::Tensor& weights,
          bool has_own_weights);

  int64_t rows() const { return input_.size(0); }
  int64_t columns() const { return weights_.size(1); }

  bool has_bias() const { return bias_.defined(); }
  void add_bias(const at::Tensor& bias, bool is_own);

  /// Whether a loss should compute the result in chunks, and leave it lazy.
  bool is_too_large_to_store() const { return is_too_large_ && has_own_weights_; }
  /// Computes `count` rows (dimension 0) or columns (dimension 1), starting at `first`.
  at::Tensor part(int64_t dimension, int64_t first, int64_t count) const;

  /// The two terms of the result. The second may be undefined.
  std::pair<at::Tensor, at::Tensor> compute_terms() const;

  at::Tensor compute(c10::ScalarType type) const override;
  bool may_outlive_region() const override { return is_too_large_to_store(); }

 private:
  at::Tensor input_;
  at::Tensor weights_;
  at::Tensor bias_;
  bool has_own_weights_;
  bool is_too_large_;
};

/// `matrix.narrow(…)`. Of a product that is too large to store, it computes only that part.
at::Tensor part_of(const at::Tensor& matrix, int64_t dimension, int64_t first, int64_t count);

/// Whether `matrix` is a lazy product that is too large to store.
bool is_unstored(const at::Tensor& matrix);

}  // namespace mezzo::detail::autocast
