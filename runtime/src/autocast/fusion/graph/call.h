// One call of a LibTorch op, as a formula sees it.
#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>

#include "autocast/fusion/graph/schedule.h"
#include "autocast/fusion/graph/scope.h"
#include "autocast/fusion/graph/values.h"
#include "autocast/op_arguments.h"

namespace mezzo::detail::autocast::graph {

class Call;

/// One for each result of the op, from laid_out(). One with no node is an undefined tensor. None at
/// all leaves the call to LibTorch, which then also reports any error in it.
using Results = c10::SmallVector<Value, 3>;

using Formula = std::function<Results(Call&)>;

class Call {
 public:
  /// `written` is the op's destination, if it has one.
  Call(Context& context, Scope& scope, const OpArguments& arguments, const at::Tensor& written);

  /// Has the op deferred however small its arguments are.
  void insist() { is_worthwhile_ = device_.has_value(); }

  /// No results if nodes cannot hold every argument, or deferring the op is unlikely to pay.
  Results results_by(const Formula& formula);

  /// Whether a large argument is memory that the program could refill through a pointer.
  bool must_run_now() const { return must_run_now_; }

  Context& context() const { return context_; }
  const OpArguments& arguments() const { return arguments_; }
  const c10::IValue& argument(size_t index) const { return arguments_[index]; }
  const at::Tensor& tensor(size_t index) const { return arguments_[index].toTensor(); }
  double number(size_t index) const { return arguments_[index].toScalar().toDouble(); }
  /// Whether an optional argument was given.
  bool has(size_t index) const;

  /// A tensor or a number.
  Value operator[](size_t index);
  Value value_of(const at::Tensor& tensor);

  /// Runs now, for an op that writes arguments which its schema does not mark.
  void write(std::initializer_list<std::pair<size_t, Value>> targets,
             c10::ArrayRef<NodePtr> wanted_next);

 private:
  void consider(const at::Tensor& tensor);
  bool can_borrow(const at::Tensor& tensor) const;

  Context& context_;
  Scope& scope_;
  const OpArguments& arguments_;
  const at::Tensor& written_;
  std::optional<c10::Device> device_;
  int64_t largest_ = 0;
  bool can_be_held_ = true;
  bool is_worthwhile_ = false;
  bool must_run_now_ = false;
};

/// By the op's name, with or without an overload. An in-place op uses its out-of-place form's.
using Formulas = std::unordered_map<std::string_view, Formula>;

void add_pointwise_formulas(Formulas& formulas);
void add_copying_formulas(Formulas& formulas);
void add_reduction_formulas(Formulas& formulas);
void add_norm_formulas(Formulas& formulas);

inline Value contiguous(const Value& value, c10::ScalarType type) {
  return laid_out(value, type, c10::contiguous_strides(value.sizes));
}

/// The strides that LibTorch gives a new tensor with this shape and memory format.
Sizes strides_in_format(c10::IntArrayRef sizes, c10::MemoryFormat format);

}  // namespace mezzo::detail::autocast::graph
