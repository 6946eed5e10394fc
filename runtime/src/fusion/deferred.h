// Note [Deferred tensors]
// A fusion needs to know what a value is for, and an op's caller has not said so yet. So some ops
// return a *deferred* tensor: it has its usual type, shape and history, but a *recipe* in place of
// memory. An op that can use the recipe does (consumers.cpp). Any other op, or a request for its
// pointer, *settles* it: the values are computed, and from then on it is an ordinary tensor. Its
// views are deferred with it, and gradients travel the same way, so hooks miss nothing.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>

#include <memory>

namespace mezzo::detail {

/// LibTorch gives it no meaning. It sits above autograd, where composite ops are still whole.
constexpr c10::DispatchKey kDeferredKey = c10::DispatchKey::TESTING_ONLY_GenericWrapper;

class Recipe {
 public:
  Recipe(const Recipe&) = delete;
  Recipe& operator=(const Recipe&) = delete;
  virtual ~Recipe() = default;

  /// The values in the order of the deferred tensor's memory, in new memory.
  virtual at::Tensor compute(c10::ScalarType type) const = 0;
  /// The same as a tensor that exists already, if one has that type.
  virtual at::Tensor stored_as(c10::ScalarType /*type*/) const { return {}; }
  /// Whether its inputs are out of the reach of code outside regions, whose writes go unseen.
  virtual bool may_outlive_region() const { return true; }

  bool reads(const at::Tensor& tensor) const;
  /// Throws if an input was written where that could not be seen in advance.
  void check_inputs() const;

 protected:
  Recipe() = default;
  /// Returns an alias with no history. The recipe is followed before a region writes to it.
  at::Tensor watch(const at::Tensor& input);

 private:
  c10::SmallVector<std::pair<at::Tensor, int64_t>, 3> inputs_and_versions_;
};

/// `strides` are those of a dense tensor. If empty, it is contiguous.
at::Tensor defer(std::shared_ptr<Recipe> recipe, const at::TensorOptions& options,
                 c10::IntArrayRef sizes, c10::IntArrayRef strides = {});

inline bool may_be_deferred(const at::Tensor& tensor) {
  return tensor.defined() && tensor.key_set().has(kDeferredKey);
}

/// Null unless `tensor` is deferred, and the current stream may read its recipe's inputs.
std::shared_ptr<Recipe> any_recipe_of(const at::Tensor& tensor);

template <class Kind>
std::shared_ptr<Kind> recipe_of(const at::Tensor& tensor) {
  return std::dynamic_pointer_cast<Kind>(any_recipe_of(tensor));
}

/// Null unless `tensor` is all of a `Kind`'s matrix, as rows that may be grouped in any way.
template <class Kind>
std::shared_ptr<Kind> matrix_recipe_of(const at::Tensor& tensor) {
  const std::shared_ptr<Kind> recipe = recipe_of<Kind>(tensor);
  const bool is_whole = recipe && tensor.dim() > 0 && tensor.is_contiguous() &&
                        tensor.size(-1) == recipe->columns() &&
                        tensor.numel() == recipe->rows() * recipe->columns();
  return is_whole ? recipe : nullptr;
}

/// `tensor.to(type)` with no history, and with no pass over `tensor` if it is deferred. Then the
/// result may be deferred too, and all of `tensor`'s views share it, so it must not be written.
at::Tensor values_as(const at::Tensor& tensor, c10::ScalarType type);

/// Does nothing to an ordinary tensor.
void settle(const at::Tensor& tensor);
/// Before a region writes to `written`.
void settle_readers_of(const at::Tensor& written);
/// Before this thread's writes go unseen. A recipe that fails here fails again where it is used.
void settle_region() noexcept;

/// `make_view` runs a view op on `tensor`, which must read no values. The view stays deferred.
at::Tensor deferred_view(const at::Tensor& tensor, c10::function_ref<at::Tensor()> make_view);

/// Whether another tensor that someone holds shares its memory. It settles nothing.
bool has_aliases(const at::Tensor& tensor);

inline bool is_sole_owner(const at::Tensor& tensor) {
  return tensor.use_count() == 1 && !has_aliases(tensor);
}

}  // namespace mezzo::detail
