// How attention is cut into blocks, and the memory that holds them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <new>
#include <type_traits>

#include "common/element_types.h"
#include "mezzo/kernels/attention_cpu.h"

namespace mezzo::kernels::attention {

/// The most queries, and the most keys, in a block. A tile is a block of each.
inline constexpr int64_t kBlock = 64;
/// Products take their rows in multiples of this.
inline constexpr int64_t kRowStep = 4;
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Two bf16 values, which a dot product takes at once. The first is the low half.
using Pair = uint32_t;

constexpr int64_t count_of(int64_t size, int64_t step) { return (size + step - 1) / step; }
constexpr int64_t round_up(int64_t size, int64_t step) { return count_of(size, step) * step; }

/// The values in a packed row. Its pairs fill whole vectors on every target.
inline int64_t pitch_of(const Problem& problem) { return round_up(problem.head_size, 32); }

/// The keys that any query can see.
inline int64_t visible_keys(const Problem& problem) {
  return problem.is_causal ? std::min(problem.keys, problem.queries) : problem.keys;
}

/// Neighbouring queries or keys of one head.
struct Block {
  int64_t batch;
  int64_t head;
  int64_t begin;
  int64_t count;
};

/// Counts through all heads. Early and late blocks alternate, so that equal ranges of a causal
/// problem are equal work.
inline Block query_block(const Problem& problem, int64_t index) {
  const int64_t blocks = count_of(problem.queries, kBlock);
  const int64_t head = index / blocks;
  const int64_t turn = index % blocks;
  const int64_t begin = (turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2) * kBlock;
  return {head / problem.heads, head % problem.heads, begin,
          std::min(kBlock, problem.queries - begin)};
}

/// The first key that none of `queries` can see.
inline int64_t end_of_keys(const Problem& problem, const Block& queries) {
  return problem.is_causal ? std::min(problem.keys, queries.begin + queries.count) : problem.keys;
}

struct Tile {
  Block queries;
  int64_t first_key;
  int64_t keys;

  Tile(const Problem& problem, const Block& block, int64_t key)
      : queries(block), first_key(key), keys(std::min(kBlock, end_of_keys(problem, block) - key)) {}

  int64_t padded_keys() const { return round_up(keys, kRowStep); }
};

template <typename Element>
auto* row_of(const Strided<Element>& tensor, const Block& block, int64_t row) {
  using Half = std::conditional_t<std::is_const_v<Element>, const Bf16, Bf16>;
  using Value = std::conditional_t<std::is_void_v<Element>, Half, Element>;
  return static_cast<Value*>(tensor.data) + block.batch * tensor.batch_stride +
         block.head * tensor.head_stride + (block.begin + row) * tensor.row_stride;
}

/// Uninitialized, and aligned for any vector.
template <typename Element>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : memory_(static_cast<Element*>(operator new(count * sizeof(Element), kAlignment))) {}

  Element* at(int64_t index = 0) const { return memory_.get() + index; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Delete {
    void operator()(Element* memory) const { operator delete(memory, kAlignment); }
  };
  std::unique_ptr<Element, Delete> memory_;
};

}  // namespace mezzo::kernels::attention
