// Values of the standard library's types as bytes, to be sent to the other ranks.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstring>
#include <iterator>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "mezzo/export.h"

namespace mezzo::detail {

template <class T>
using MappedType = typename T::mapped_type;
template <class T>
using Resize = decltype(std::declval<T&>().resize(0));
template <class T>
using Begin = decltype(std::begin(std::declval<T&>()));

template <template <class> class Member, class T, class = void>
inline constexpr bool kHas = false;
template <template <class> class Member, class T>
inline constexpr bool kHas<Member, T, std::void_t<Member<T>>> = true;

/// It holds numbers, tensors, and pairs, tuples and containers of them, in the order that they
/// came.
class MEZZO_API Parcel {
 public:
  /// Every rank's parcel, in rank order. All ranks call it.
  std::vector<Parcel> of_ranks(const char* call) const;

  /// Without its history. It arrives on the receiver's device of the same type.
  void put(const at::Tensor& tensor);
  void take(at::Tensor& tensor);

  template <class T>
  void put(const T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof(T));
    } else if constexpr (kHas<Begin, T>) {
      put(std::size(value));
      for (const auto& element : value) put(element);
    } else {
      std::apply([this](const auto&... parts) { (this->put(parts), ...); }, value);
    }
  }

  /// `value` is new.
  template <class T>
  void take(T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      std::memcpy(&value, next(sizeof(T)), sizeof(T));
    } else if constexpr (kHas<MappedType, T>) {
      for (auto left = take<size_t>(); left > 0; --left) take(value[take<typename T::key_type>()]);
    } else if constexpr (kHas<Resize, T>) {
      for (auto left = take<size_t>(); left > 0; --left)
        value.push_back(take<typename T::value_type>());
    } else if constexpr (kHas<Begin, T>) {
      take<size_t>();
      for (auto& element : value) take(element);
    } else {
      std::apply([this](auto&... parts) { (this->take(parts), ...); }, value);
    }
  }

  template <class T>
  T take() {
    T value{};
    take(value);
    return value;
  }

 private:
  const char* next(size_t count);

  std::string bytes_;
  size_t taken_ = 0;
};

}  // namespace mezzo::detail
