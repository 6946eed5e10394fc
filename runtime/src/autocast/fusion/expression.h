// How to compute a lazy tensor. See Note [Lazy tensors].
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

#include <utility>

#include "env/profiler.h"

namespace mezzo::detail::autocast {

/// Throws if an input of an expression has been written since it had `version`.
void check_version(const at::Tensor& input, int64_t version);

class Expression {
 public:
  Expression(const Expression&) = delete;
  Expression& operator=(const Expression&) = delete;
  virtual ~Expression() = default;

  /// Computes the values into new memory, in the order of the lazy tensor's storage.
  virtual at::Tensor compute(c10::ScalarType type) const = 0;
  /// The same, as the last use of this expression, which may therefore give away its own memory.
  virtual at::Tensor release(c10::ScalarType type) { return compute(type); }

  /// An expression for the values in another type. Null if this one serves for any type.
  virtual std::shared_ptr<Expression> converted(c10::ScalarType /*type*/) const { return nullptr; }

  /// Returns an existing tensor of `type` that holds the values, or else an undefined one.
  virtual at::Tensor stored_as(c10::ScalarType /*type*/) const { return {}; }
  /// Whether the tensor may stay lazy after its region. Writes outside regions go unseen, so that
  /// is safe only if the program cannot reach the inputs.
  virtual bool may_outlive_region() const { return false; }

  /// Whether a request for the storage at this moment is known not to be for its memory.
  virtual bool is_only_inspected() const { return false; }

  /// The op that made it, which a profile charges for computing it.
  env::Cause cause() const { return cause_; }

  bool has_inputs() const { return !inputs_and_versions_.empty(); }

  /// How many of its inputs share the tensor's memory.
  size_t aliases_of(const at::Tensor& tensor) const;
  bool reads(const at::Tensor& tensor) const { return aliases_of(tensor) > 0; }
  /// Throws if an input has been changed by a write that no region saw.
  void check_inputs() const;

 protected:
  Expression() = default;
  /// Records an input, and returns an alias of it with no history. The lazy tensor is materialized
  /// before a region writes to that input.
  at::Tensor watch(const at::Tensor& input);

 private:
  c10::SmallVector<std::pair<at::Tensor, int64_t>, 3> inputs_and_versions_;
  env::Cause cause_ = env::current_cause();
};

}  // namespace mezzo::detail::autocast
