// How to compute a deferred tensor. See Note [Lazy tensors].
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <utility>

namespace mezzo::detail::autocast {

class Expression {
 public:
  Expression(const Expression&) = delete;
  Expression& operator=(const Expression&) = delete;
  virtual ~Expression() = default;

  /// The values in the order of the deferred tensor's memory, in new memory.
  virtual at::Tensor compute(c10::ScalarType type) const = 0;
  /// The same as a tensor that exists already, if one has that type.
  virtual at::Tensor stored_as(c10::ScalarType /*type*/) const { return {}; }
  /// Whether its inputs are out of the reach of code outside regions, whose writes go unseen.
  virtual bool may_outlive_region() const { return false; }

  /// How many of its inputs share the tensor's memory.
  size_t aliases_of(const at::Tensor& tensor) const;
  bool reads(const at::Tensor& tensor) const { return aliases_of(tensor) > 0; }
  /// Throws if an input was written where that could not be seen in advance.
  void check_inputs() const;

 protected:
  Expression() = default;
  /// Returns an alias with no history. The recipe is followed before a region writes to it.
  at::Tensor watch(const at::Tensor& input);

 private:
  c10::SmallVector<std::pair<at::Tensor, int64_t>, 3> inputs_and_versions_;
};

}  // namespace mezzo::detail::autocast
