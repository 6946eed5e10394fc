// How an op's result follows from the batch. See Note [Tracing the batch].
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <map>
#include <set>
#include <string>
#include <vector>

namespace mezzo::detail::zero {

enum class Origin {
  /// No op has brought the batch into it.
  none,
  /// Data whose examples have no known axis, or a choice among them.
  samples,
  reduced,
  examples,
};

/// Values that are `old * buffer + sum * (a sum over the batch) + number`, plus some rest.
struct Blend {
  const void* buffer = nullptr;
  double old = 0;
  double sum = 0;
  bool has_rest = true;
  double number = 0;
  /// 1 if they are instead the larger of the buffer and other values, and -1 for the smaller.
  int extreme = 0;
  /// Whether they are instead the result of a division, as a mean is.
  bool is_quotient = false;
};

/// What is known of the values in one storage.
struct Mark {
  Origin origin = Origin::none;
  /// For examples: how many there are, and the elements from one to the next.
  int64_t count = 0;
  int64_t stride = 0;
  Blend blend = {};
  bool has_sums = false;
  /// The buffers whose old values it builds on, other than by way of the examples.
  std::set<const void*> buffers = {};
  /// Whether one of its sums was over samples, which may be no part of the batch, as a mask is not.
  bool sums_samples = false;
};

/// The dimension of `tensor` that runs through all the examples of its storage, or -1.
int64_t dimension_of_examples(const at::Tensor& tensor, const Mark& mark);

/// An op's call, without its tensors, whose lifetimes must not change.
class TracedCall {
 public:
  /// `mark_of` gives the mark of a tensor's storage.
  TracedCall(const c10::OperatorHandle& op, c10::ArrayRef<const c10::IValue> arguments,
             c10::function_ref<Mark(const at::Tensor&)> mark_of);

  /// Whether it ignores the values of the tensor that it writes to.
  bool overwrites() const { return name_ == "copy" || name_ == "fill" || name_ == "zero"; }
  /// Whether it writes only where its indices say.
  bool scatters() const;
  /// Whether it overwrites some rows, if it is given a part of a tensor or indices.
  bool puts_rows() const;
  /// The buffers whose values it turns into a number or uses as indices.
  std::set<const void*> buffers_that_select() const;
  Mark mark_of(const at::Tensor& result) const;

 private:
  struct Operand {
    std::string name;
    Mark mark;
    std::vector<int64_t> sizes;
    /// That of the examples. For samples it is a guess: the outermost.
    int64_t dimension = -1;
    /// Steps along that from one example to the next, which is not 1 if it was merged with another.
    int64_t step = 1;
  };

  const Operand* operand(std::string_view name) const;
  double number(const std::string& name, double otherwise) const;
  bool is_product() const;
  bool accumulates() const;
  bool names_dimension(const Operand& of, int64_t dimension) const;
  int64_t place_in_result(const Operand& of, c10::IntArrayRef result) const;
  int64_t place_in_product(const Operand& of, int64_t dimensions) const;
  Blend extreme_of_buffer(int side) const;
  Blend blend(bool sums_batch) const;

  /// An in-place op has the name of its other form.
  std::string name_;
  bool is_pointwise_ = false;
  bool is_random_ = false;
  std::vector<Operand> operands_;
  std::map<std::string, double> numbers_;
  std::vector<int64_t> dimensions_;
  std::string equation_;
};

}  // namespace mezzo::detail::zero
