#include "autocast/precision/product_shape.h"

#include <algorithm>
#include <map>
#include <string>
#include <unordered_map>

namespace mezzo::detail::autocast {
namespace {

double elements_in(const at::Tensor& tensor) { return static_cast<double>(tensor.numel()); }
double extent(const at::Tensor& tensor, int64_t dimension) {
  return static_cast<double>(tensor.size(dimension));
}

ProductShape batch_of(double count, double rows, double inputs, double outputs) {
  return {rows, inputs, outputs, count * rows * inputs * outputs, count * rows * outputs};
}

ProductShape matmul_shape(const at::Tensor& a, const at::Tensor& b) {
  if (a.dim() == 0 || b.dim() == 0) return {};
  const double inputs = extent(a, -1), outputs = b.dim() > 1 ? extent(b, -1) : 1;
  const double rows = a.dim() > 1 ? extent(a, -2) : 1;
  // A matrix that the whole batch shares makes it one product.
  if (b.dim() <= 2) return batch_of(1, elements_in(a) / inputs, inputs, outputs);
  if (a.dim() <= 2) return batch_of(1, rows, inputs, elements_in(b) / inputs);
  return batch_of(std::max(elements_in(a) / rows, elements_in(b) / outputs) / inputs, rows, inputs,
                  outputs);
}

template <size_t First>
ProductShape of_matrices(const OpArguments& arguments) {
  return matmul_shape(arguments[First].toTensor(), arguments[First + 1].toTensor());
}

ProductShape of_linear(const OpArguments& arguments) {
  const at::Tensor &input = arguments[0].toTensor(), &weight = arguments[1].toTensor();
  if (weight.dim() == 0) return {};
  const double inputs = extent(weight, -1);
  return batch_of(1, elements_in(input) / inputs, inputs, elements_in(weight) / inputs);
}

ProductShape of_bilinear(const OpArguments& arguments) {
  const at::Tensor &input = arguments[0].toTensor(), &weight = arguments[2].toTensor();
  if (weight.dim() != 3) return {};
  return batch_of(1, elements_in(input) / extent(weight, 1), extent(weight, 1) * extent(weight, 2),
                  extent(weight, 0));
}

ProductShape of_chain(const OpArguments& arguments) {
  const auto factors = arguments[0].toListRef();
  if (factors.size() < 2) return {};
  ProductShape shape = matmul_shape(factors.front().toTensor(), factors[1].toTensor());
  const at::Tensor& last = factors.back().toTensor();
  shape.outputs = std::min(shape.outputs, last.dim() == 2 ? extent(last, 1) : 1);
  return shape;
}

ProductShape of_tensordot(const OpArguments& arguments) {
  const at::Tensor &a = arguments[0].toTensor(), &b = arguments[1].toTensor();
  double inputs = 1;
  for (const int64_t dimension : arguments[2].toDimVector()) {
    if (dimension < -a.dim() || dimension >= a.dim()) return {};
    inputs *= extent(a, dimension);
  }
  return batch_of(1, elements_in(a) / inputs, inputs, elements_in(b) / inputs);
}

struct Subscript {
  double size = 1;
  size_t operands = 0;
  bool is_in_first = false;
};

/// An ellipsis's dimensions are numbered from its end, from -1 down.
std::map<int, Subscript> subscripts_of(std::string_view terms, c10::ArrayRef<c10::IValue> tensors) {
  std::map<int, Subscript> found;
  for (const c10::IValue& operand : tensors) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const at::Tensor& tensor = operand.toTensor();
    std::vector<int> labels;
    for (size_t i = 0; i < term.size(); ++i) {
      if (term[i] != '.') {
        labels.push_back(term[i]);
        continue;
      }
      const int64_t hidden = tensor.dim() - static_cast<int64_t>(term.size()) + 3;
      for (int64_t each = hidden; each > 0; --each) labels.push_back(static_cast<int>(-each));
      i += 2;
    }
    if (static_cast<int64_t>(labels.size()) != tensor.dim()) return {};
    for (int64_t i = 0; i < tensor.dim(); ++i) {
      Subscript& subscript = found[labels[i]];
      subscript.size = std::max(subscript.size, extent(tensor, i));
      subscript.is_in_first |= &operand == &tensors.front();
      ++subscript.operands;
    }
  }
  return found;
}

ProductShape of_einsum(const OpArguments& arguments) {
  std::string equation = arguments[0].toStringRef();
  equation.erase(std::remove(equation.begin(), equation.end(), ' '), equation.end());
  const size_t arrow = equation.find("->");
  const auto tensors = arguments[1].toListRef();
  double count = 1, rows = 1, inputs = 1, outputs = 1;
  for (const auto& [label, each] :
       subscripts_of(std::string_view(equation).substr(0, arrow), tensors)) {
    const char letter = label < 0 ? '.' : static_cast<char>(label);
    const bool is_kept = arrow == std::string::npos
                             ? label < 0 || each.operands == 1
                             : equation.find(letter, arrow) != std::string::npos;
    if (each.operands > 1) {
      (is_kept ? count : inputs) *= each.size;
    } else if (is_kept) {
      (each.is_in_first ? rows : outputs) *= each.size;
    }
  }
  ProductShape shape = batch_of(count, rows, inputs, outputs);
  shape.multiplies = tensors.size() > 1 && inputs > 1;
  return shape;
}

ProductShape convolution_shape(const OpArguments& arguments, bool is_transposed) {
  const at::Tensor &input = arguments[0].toTensor(), &weight = arguments[1].toTensor();
  const int64_t spatial = weight.dim() - 2;
  const c10::DimVector strides = arguments[3].toDimVector();
  if (spatial < 1 || input.dim() <= spatial || strides.empty()) return {};
  double stride = 1;
  for (int64_t i = 0; i < spatial; ++i) {
    stride *= static_cast<double>(strides[std::min<size_t>(i, strides.size() - 1)]);
  }
  const double channels = extent(input, -spatial - 1), places = elements_in(input) / channels;
  const double taps = elements_in(weight) / extent(weight, 0) / extent(weight, 1);
  if (is_transposed) {
    return {places, channels, extent(weight, 1) * taps, places * elements_in(weight),
            places * stride * extent(weight, 1)};
  }
  // Groups reduce the work, but are not counted as narrowing the matrices.
  return {places / stride, channels * taps, extent(weight, 0),
          places / stride * elements_in(weight), places / stride * extent(weight, 0)};
}

template <bool IsTransposed>
ProductShape of_convolution(const OpArguments& arguments) {
  return convolution_shape(arguments, IsTransposed);
}

ProductShape of_any_convolution(const OpArguments& arguments) {
  return convolution_shape(arguments, arguments[6].toBool());
}

ProductShape of_cell(const OpArguments& arguments) {
  const at::Tensor &input = arguments[0].toTensor(), &of_input = arguments[2].toTensor(),
                   &of_state = arguments[3].toTensor();
  if (of_input.dim() != 2 || of_state.dim() != 2) return {};
  return batch_of(1, elements_in(input) / extent(of_input, 1),
                  extent(of_input, 1) + extent(of_state, 1), extent(of_state, 0));
}

/// A packed sequence has its batch sizes before the state.
template <size_t State>
ProductShape of_recurrence(const OpArguments& arguments) {
  const at::Tensor& input = arguments[0].toTensor();
  at::Tensor state;
  arguments.for_each_tensor(State, [&](const at::Tensor& each) { state = each; });
  if (!state.defined() || state.dim() != 3 || input.dim() == 0) return {};
  double weights = 0;
  arguments.for_each_tensor(State + 1,
                            [&](const at::Tensor& each) { weights += elements_in(each); });
  const double tokens = elements_in(input) / extent(input, -1), width = extent(state, 2);
  ProductShape shape{extent(state, 1), width, width, tokens * weights, tokens * width};
  shape.steps = tokens / shape.rows * extent(state, 0);
  return shape;
}

ProductShape of_attention(const OpArguments& arguments) {
  const at::Tensor &queries = arguments[0].toTensor(), &keys = arguments[1].toTensor();
  if (queries.dim() < 2 || keys.dim() < 2) return {};
  return {extent(queries, -2), extent(queries, -1), extent(keys, -2),
          2 * elements_in(queries) * extent(keys, -2), elements_in(queries)};
}

std::unordered_map<std::string, ProductForm> make_product_forms() {
  std::unordered_map<std::string, ProductForm> forms;
  const auto add = [&](ProductForm form, std::initializer_list<const char*> names) {
    for (const char* name : names) forms.emplace(std::string("aten::") + name, form);
  };
  using Kind = ProductKind;
  add({Kind::matrices, of_matrices<0>}, {"bmm", "linalg_matmul", "matmul", "mm", "mv"});
  add({Kind::matrices, of_matrices<1>, 1}, {"addbmm", "addmm", "addmv", "baddbmm"});
  add({Kind::matrices, of_linear}, {"linear"});
  add({Kind::matrices, of_bilinear}, {"bilinear"});
  add({Kind::matrices, of_chain}, {"chain_matmul", "linalg_multi_dot"});
  add({Kind::matrices, of_tensordot}, {"tensordot"});
  add({Kind::matrices, of_einsum, 1}, {"einsum"});
  add({Kind::convolution, of_convolution<false>}, {"conv1d", "conv2d", "conv3d"});
  add({Kind::convolution, of_convolution<true>},
      {"conv_transpose1d", "conv_transpose2d", "conv_transpose3d"});
  add({Kind::convolution, of_any_convolution}, {"_convolution", "convolution"});
  add({Kind::recurrence, of_cell}, {"gru_cell", "lstm_cell", "rnn_relu_cell", "rnn_tanh_cell"});
  add({Kind::recurrence, of_recurrence<1>}, {"gru", "lstm", "rnn_relu", "rnn_tanh"});
  add({Kind::attention, of_attention}, {"scaled_dot_product_attention"});
  return forms;
}

}  // namespace

ProductForm product_form_of(const c10::FunctionSchema& schema) {
  static const auto* forms = new auto(make_product_forms());
  const auto found = forms->find(schema.name());
  if (found == forms->end()) return {};
  ProductForm form = found->second;
  if (schema.overload_name() == "data") form.shape_of = of_recurrence<2>;
  return form;
}

}  // namespace mezzo::detail::autocast
