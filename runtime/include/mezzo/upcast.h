// Finds the tensors in a region's result and gives them back their fp32 type.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <torch/data/example.h>
#include <torch/nn/modules/adaptive.h>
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

namespace mezzo::detail {

MEZZO_API void upcast_tensor(at::Tensor& tensor);
MEZZO_API void upcast_ivalue(c10::IValue& value);

// Overloads in one class can call each other in any order, so containers nest freely.
// matchers/TorchTypes.cpp has the same list: the tool opens no region around any other result.
struct Upcast {
  template <class T>
  static void apply(T& /*holds_no_tensor*/) {}

  static void apply(at::Tensor& tensor) { upcast_tensor(tensor); }
  static void apply(c10::IValue& value) { upcast_ivalue(value); }

  template <class... T>
  static void apply(std::tuple<T...>& tuple) {
    std::apply([](auto&... element) { (apply(element), ...); }, tuple);
  }
  template <class First, class Second>
  static void apply(std::pair<First, Second>& pair) {
    apply(pair.first);
    apply(pair.second);
  }
  template <class T>
  static void apply(std::optional<T>& optional) {
    if (optional) apply(*optional);
  }
  template <class... T>
  static void apply(std::variant<T...>& variant) {
    std::visit([](auto& alternative) { apply(alternative); }, variant);
  }

  template <class T, size_t N>
  static void apply(std::array<T, N>& array) {
    apply_to_each(array);
  }
  template <class... T>
  static void apply(std::vector<T...>& vector) {
    apply_to_each(vector);
  }
  template <class... T>
  static void apply(std::deque<T...>& deque) {
    apply_to_each(deque);
  }
  template <class... T>
  static void apply(std::list<T...>& list) {
    apply_to_each(list);
  }
  template <class... T>
  static void apply(std::map<T...>& map) {
    apply_to_each(map);
  }
  template <class... T>
  static void apply(std::unordered_map<T...>& map) {
    apply_to_each(map);
  }

  template <class Key, class Value>
  static void apply(torch::OrderedDict<Key, Value>& dictionary) {
    for (auto& item : dictionary) apply(item.value());
  }
  template <class Data, class Target>
  static void apply(torch::data::Example<Data, Target>& example) {
    apply(example.data);
    if constexpr (!std::is_void_v<Target>) apply(example.target);
  }
  static void apply(torch::nn::ASMoutput& result) { apply(result.output); }
  static void apply(torch::nn::utils::rnn::PackedSequence& packed) {
    at::Tensor data = packed.data();
    apply(data);
    packed = torch::nn::utils::rnn::PackedSequence(
        data, packed.batch_sizes(), packed.sorted_indices(), packed.unsorted_indices());
  }

 private:
  template <class Container>
  static void apply_to_each(Container& container) {
    if constexpr (std::is_class_v<typename Container::value_type>) {
      for (auto& element : container) apply(element);
    }
  }
};

}  // namespace mezzo::detail
