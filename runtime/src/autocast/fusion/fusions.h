// Which fusions are on: MEZZO_FUSIONS and MEZZO_MAX_LOGITS_MIB.
#pragma once

#include <c10/core/Device.h>

#include <bitset>
#include <cstdint>
#include <string_view>

namespace mezzo::detail::autocast {

enum class Fusion { general, norm, layout, attention, loss, logits, head, bias, embedding, count };

struct Fusions {
  std::bitset<static_cast<size_t>(Fusion::count)> is_off;
  /// Smaller tensors are not fused: a pass over one costs less than the bookkeeping to avoid it.
  int64_t fewest_elements = int64_t{1} << 15;
  /// Larger logits are computed twice, in chunks, and never stored.
  int64_t max_logits_bytes = int64_t{1} << 30;
  /// The size of a chunk, chosen to fit a CPU's last-level cache.
  int64_t chunk_elements = int64_t{1} << 22;

  bool is_on(Fusion fusion) const { return !is_off[static_cast<size_t>(fusion)]; }
  bool apply(Fusion fusion, int64_t elements) const {
    return elements >= fewest_elements && is_on(fusion);
  }
  /// How many rows or columns of `length` elements make one chunk.
  int64_t lines_in_chunk(int64_t length, c10::Device device) const;
};

/// The arguments are the values of the two variables, empty if they are unset.
Fusions choose_fusions(std::string_view request, std::string_view max_logits_mib);

Fusions fusions_from_environment();

}  // namespace mezzo::detail::autocast
