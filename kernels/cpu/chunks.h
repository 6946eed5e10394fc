// Splits a list of tensors between threads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "mezzo/kernels/cpu.h"

namespace mezzo::kernels::cpu {

/// Fixed, so that sums are taken in the same order however many threads there are.
inline constexpr int64_t kChunkElements = 16384;

/// Up to this many elements, waking other threads costs more than it saves.
inline constexpr int64_t kSerialElements = 2 * kChunkElements;

struct Chunk {
  size_t item = 0;
  int64_t begin = 0;
  int64_t end = 0;
  int64_t elements_before = 0;  ///< In all earlier chunks, of any item.
};

template <typename Item>
std::vector<Chunk> split_into_chunks(const std::vector<Item>& items) {
  std::vector<Chunk> chunks;
  chunks.reserve(items.size());
  int64_t elements_before = 0;
  for (size_t item = 0; item < items.size(); ++item) {
    const int64_t count = items[item].count;
    for (int64_t begin = 0; begin < count; begin += kChunkElements) {
      chunks.push_back(
          {item, begin, std::min(begin + kChunkElements, count), elements_before + begin});
    }
    elements_before += count;
  }
  return chunks;
}

/// Calls `visit(index)` once for each chunk, from any thread.
template <typename Visit>
void visit_chunks(const std::vector<Chunk>& chunks, const ParallelFor& parallel_for,
                  const Visit& visit) {
  if (chunks.empty()) return;
  const int64_t elements = chunks.back().elements_before + chunks.back().end - chunks.back().begin;
  if (elements <= kSerialElements) {
    for (size_t index = 0; index < chunks.size(); ++index) visit(index);
    return;
  }
  // Threads get equal numbers of elements, not of chunks, since a small tensor is a short chunk.
  const auto first_chunk_from = [&](int64_t share) {
    const auto starts_earlier = [&](const Chunk& chunk) {
      return chunk.elements_before < share * kChunkElements;
    };
    return static_cast<size_t>(std::partition_point(chunks.begin(), chunks.end(), starts_earlier) -
                               chunks.begin());
  };
  parallel_for((elements + kChunkElements - 1) / kChunkElements, [&](int64_t begin, int64_t end) {
    const size_t last = first_chunk_from(end);
    for (size_t index = first_chunk_from(begin); index < last; ++index) visit(index);
  });
}

}  // namespace mezzo::kernels::cpu
