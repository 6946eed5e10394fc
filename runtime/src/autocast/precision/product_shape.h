// Describes each op that 16 bits can speed up as a batch of matrix products. The runtime calls all
// of these ops *products*: matmuls, convolutions, recurrent layers and attention.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "autocast/op_arguments.h"

namespace mezzo::detail::autocast {

struct ProductShape {
  /// One product multiplies a `rows` × `inputs` matrix by an `inputs` × `outputs` one.
  double rows = 0;
  double inputs = 0;
  double outputs = 0;
  /// Multiplications in the whole op, and elements in its result.
  double work = 0;
  double results = 0;
  /// The time steps that run one after another.
  double steps = 1;
  /// False for an `einsum` that only permutes, sums or scales.
  bool multiplies = true;
};

enum class ProductKind { none, matrices, convolution, recurrence, attention };

struct ProductForm {
  ProductKind kind = ProductKind::none;
  /// Gives an empty shape for arguments that the op will refuse.
  ProductShape (*shape_of)(const OpArguments& arguments) = nullptr;
  /// The position of the first factor. Any tensor before it is added to the product.
  size_t first_factor = 0;

  bool is_linear() const {
    return kind == ProductKind::matrices || kind == ProductKind::convolution;
  }
};

ProductForm product_form_of(const c10::FunctionSchema& schema);

}  // namespace mezzo::detail::autocast
