// Regions: the parts of a program in which mezzo's op rules apply. They belong to one thread and
// nest, and the innermost one decides. Under fp32 they do nothing.
#pragma once

#include <array>
#include <cstddef>
#include <type_traits>
#include <utility>

#include "mezzo/export.h"
#include "mezzo/source_line.h"
#include "mezzo/upcast.h"

namespace mezzo {
namespace detail {

enum class RegionMode { off, lowered, fp32 };

class MEZZO_API RegionGuard {
 public:
  explicit RegionGuard(RegionMode mode, SourceLine line = {});
  RegionGuard(const RegionGuard&) = delete;
  RegionGuard& operator=(const RegionGuard&) = delete;
  ~RegionGuard();

  /// Upcasts the results, unless a region that takes 16 bits receives them.
  void finish(c10::function_ref<void(TensorEdit)> each_result) const;

 private:
  /// Room for the runtime's own guard, so that a region allocates nothing.
  alignas(void*) std::array<std::byte, 96> region_;
};

template <class Body>
auto run_in_region(RegionMode mode, SourceLine line, Body&& body) {
  using Result = std::decay_t<std::invoke_result_t<Body>>;
  const RegionGuard guard(mode, line);
  if constexpr (std::is_void_v<Result>) {
    std::forward<Body>(body)();
    guard.finish([](TensorEdit /*edit*/) {});
  } else {
    Result result = std::forward<Body>(body)();
    guard.finish([&](TensorEdit edit) { EachTensor::apply(result, edit); });
    return result;
  }
}

}  // namespace detail

/// Calls `body` in mixed precision. On leaving the outermost region, 16-bit tensors in its result
/// become fp32, inside standard containers and plain structs too.
template <class Body>
auto autocast(Body&& body, detail::SourceLine line = detail::SourceLine::here()) {
  return detail::run_in_region(detail::RegionMode::lowered, line, std::forward<Body>(body));
}

/// Calls `body` in fp32, even on 16-bit tensors from the region around it.
template <class Body>
auto fp32(Body&& body, detail::SourceLine line = detail::SourceLine::here()) {
  return detail::run_in_region(detail::RegionMode::fp32, line, std::forward<Body>(body));
}

/// A mixed-precision region that lasts as long as this object. It has no result to upcast: pass
/// tensors that outlive it through mezzo::upcast.
class AutocastGuard : detail::RegionGuard {
 public:
  AutocastGuard(detail::SourceLine line = detail::SourceLine::here())
      : RegionGuard(detail::RegionMode::lowered, line) {}
};

/// The scope-guard form of mezzo::fp32.
class Fp32Guard : detail::RegionGuard {
 public:
  Fp32Guard(detail::SourceLine line = detail::SourceLine::here())
      : RegionGuard(detail::RegionMode::fp32, line) {}
};

/// Does to a copy of `value` what the outermost region does to its result, in a region or not.
template <class T>
T upcast(T value) {
  detail::upcast_tensors([&](detail::TensorEdit edit) { detail::EachTensor::apply(value, edit); });
  return value;
}

/// The type that mezzo::upcast gives a tensor of this type.
constexpr c10::ScalarType upcast(c10::ScalarType type) {
  return type == c10::kHalf || type == c10::kBFloat16 ? c10::kFloat : type;
}

}  // namespace mezzo
