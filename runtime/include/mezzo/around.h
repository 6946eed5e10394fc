// Regions with no lambda, for code whose meaning a lambda would change.
#pragma once

#include <optional>
#include <utility>

#include "mezzo/autocast.h"

namespace mezzo {
namespace detail {

/// C++17 evaluates a call's object before its argument, so the region is open by then.
class OpenRegion {
 public:
  OpenRegion(RegionMode mode, SourceLine line) : guard_(std::in_place, mode, line) {}

 protected:
  template <class Result>
  void close(Result& result) {
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): only an rvalue can be closed.
    guard_->finish([&](TensorEdit edit) { EachTensor::apply(result, edit); });
    guard_.reset();
  }

 private:
  std::optional<RegionGuard> guard_;
};

struct OpenAutocast : OpenRegion {
  using OpenRegion::OpenRegion;

  template <class Result>
  Result around(Result result) && {
    close(result);
    return result;
  }
};

/// A type of its own, so that mezzo-tidy can tell the two apart.
struct OpenFp32 : OpenRegion {
  using OpenRegion::OpenRegion;

  template <class Result>
  Result around(Result result) && {
    close(result);
    return result;
  }
};

}  // namespace detail

/// `mezzo::autocast().around(call)` is `mezzo::autocast([&] { return call; })`.
[[nodiscard]] inline detail::OpenAutocast autocast(
    detail::SourceLine line = detail::SourceLine::here()) {
  return {detail::RegionMode::lowered, line};
}

/// `mezzo::fp32().around(call)` is `mezzo::fp32([&] { return call; })`.
[[nodiscard]] inline detail::OpenFp32 fp32(detail::SourceLine line = detail::SourceLine::here()) {
  return {detail::RegionMode::fp32, line};
}

}  // namespace mezzo
