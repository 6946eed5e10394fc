// Finds the tensors inside a value, to change their type.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/util/FunctionRef.h>
#include <torch/data/example.h>
#include <torch/nn/modules/adaptive.h>
#include <torch/nn/modules/container/any_value.h>
#include <torch/nn/utils/rnn.h>
#include <torch/ordered_dict.h>

#include <array>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "mezzo/export.h"
#include "mezzo/fields.h"

namespace mezzo::detail {

/// Rebinds a handle. It never writes to the tensor that the handle had.
using TensorEdit = c10::function_ref<void(at::Tensor&)>;

/// `each` calls its argument on every tensor of a value. Views of one tensor stay views of one.
MEZZO_API void upcast_tensors(c10::function_ref<void(TensorEdit)> each);
MEZZO_API void edit_ivalue(c10::IValue& value, TensorEdit edit);

// Overloads in one class can call each other in any order, so containers nest freely.
// matchers/torch/TorchTypes.cpp has the same list, less structs: the tool opens no region around
// any other result.
struct EachTensor {
  template <class T>
  static void apply(T& value, TensorEdit edit) {
    for_each_field(value, [&](auto& field) { apply(field, edit); });
  }

  static void apply(at::Tensor& tensor, TensorEdit edit) { edit(tensor); }
  static void apply(c10::IValue& value, TensorEdit edit) { edit_ivalue(value, edit); }

  template <class... T>
  static void apply(std::tuple<T...>& tuple, TensorEdit edit) {
    std::apply([&](auto&... element) { (apply(element, edit), ...); }, tuple);
  }
  template <class First, class Second>
  static void apply(std::pair<First, Second>& pair, TensorEdit edit) {
    apply(pair.first, edit);
    apply(pair.second, edit);
  }
  template <class T>
  static void apply(std::optional<T>& optional, TensorEdit edit) {
    if (optional) apply(*optional, edit);
  }
  template <class... T>
  static void apply(std::variant<T...>& variant, TensorEdit edit) {
    std::visit([&](auto& alternative) { apply(alternative, edit); }, variant);
  }

  template <class T, size_t N>
  static void apply(std::array<T, N>& array, TensorEdit edit) {
    apply_to_each(array, edit);
  }
  template <class... T>
  static void apply(std::vector<T...>& vector, TensorEdit edit) {
    apply_to_each(vector, edit);
  }
  template <class... T>
  static void apply(std::deque<T...>& deque, TensorEdit edit) {
    apply_to_each(deque, edit);
  }
  template <class... T>
  static void apply(std::list<T...>& list, TensorEdit edit) {
    apply_to_each(list, edit);
  }
  template <class... T>
  static void apply(std::map<T...>& map, TensorEdit edit) {
    apply_to_each(map, edit);
  }
  template <class... T>
  static void apply(std::unordered_map<T...>& map, TensorEdit edit) {
    apply_to_each(map, edit);
  }

  template <class Key, class Value>
  static void apply(torch::OrderedDict<Key, Value>& dictionary, TensorEdit edit) {
    for (auto& item : dictionary) apply(item.value(), edit);
  }
  template <class Data, class Target>
  static void apply(torch::data::Example<Data, Target>& example, TensorEdit edit) {
    apply(example.data, edit);
    if constexpr (!std::is_void_v<Target>) apply(example.target, edit);
  }
  // Its type is erased, so only what LibTorch's own layers return can be tried, and lists.
  static void apply(torch::nn::AnyValue& value, TensorEdit edit) {
    using Two = std::tuple<at::Tensor, at::Tensor>;
    const auto each = [&](auto*... held) { ((held ? apply(*held, edit) : void()), ...); };
    each(value.try_get<at::Tensor>(), value.try_get<Two>(),
         value.try_get<std::tuple<at::Tensor, Two>>(), value.try_get<std::vector<at::Tensor>>());
  }
  static void apply(torch::nn::ASMoutput& result, TensorEdit edit) { apply(result.output, edit); }
  static void apply(torch::nn::utils::rnn::PackedSequence& packed, TensorEdit edit) {
    at::Tensor data = packed.data();
    apply(data, edit);
    packed = torch::nn::utils::rnn::PackedSequence(
        data, packed.batch_sizes(), packed.sorted_indices(), packed.unsorted_indices());
  }

 private:
  template <class Container>
  static void apply_to_each(Container& container, TensorEdit edit) {
    if constexpr (std::is_class_v<typename Container::value_type>) {
      for (auto& element : container) apply(element, edit);
    }
  }
};

}  // namespace mezzo::detail
