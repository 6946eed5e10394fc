// The C++ types behind Element.
#pragma once

#include <cstdint>

#include "common/element_types.h"
#include "mezzo/kernels/fused.h"

namespace mezzo::kernels {

struct Boolean {
  uint8_t byte;
};

inline float widen(Boolean value) { return value.byte != 0 ? 1.0F : 0.0F; }
inline void narrow(float value, Boolean& result) { result.byte = value != 0 ? 1 : 0; }

/// Returns what `visit` gives for a value of the type that `type` names.
template <typename Visit>
auto visit_element(fused::Element type, const Visit& visit) {
  if (type == fused::Element::fp32) return visit(float{});
  if (type == fused::Element::fp16) return visit(Fp16{});
  return type == fused::Element::bf16 ? visit(Bf16{}) : visit(Boolean{});
}

inline int64_t bytes_of(fused::Element type) {
  return visit_element(type, [](auto element) { return static_cast<int64_t>(sizeof(element)); });
}

}  // namespace mezzo::kernels
