// All that a fused kernel's source depends on. Its bytes are the key under which a kernel is found.
//
// Columns are counted in chunks of `width` lanes. A team of threads shares a row, and each thread
// has `slots` chunks at a time. A block has one batch, one band of rows and one split of columns.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "mezzo/kernels/fused.h"

namespace mezzo::kernels::fused::gpu {

inline constexpr int kWarp = 32;
inline constexpr int kUsualThreads = 256;
/// Every kernel is compiled so that a multiprocessor holds this many, with 128 registers each.
inline constexpr int kThreadsThatFit = 512;

// Inputs, outputs and guards are all operands, and are numbered in that order.
inline constexpr int kFirstOutput = kMaxInputs;
inline constexpr int kFirstGuard = kFirstOutput + kMaxOutputs;
inline constexpr int kMaxOperands = kFirstGuard + kMaxGuards;

static_assert(kMaxInstructions <= 256 && kMaxDimensions <= 8 && kMaxGuards <= 8,
              "widen the bytes below");

struct Operand {
  bool is_used = false;
  Element type = Element::fp32;
  uint8_t varies = 0;  ///< One bit for each dimension whose stride is not 0.
  uint8_t unit = 0;    ///< One bit for each dimension whose stride is 1.
  /// A chunk is one aligned access. Of a guard: the lanes of a chunk always agree.
  bool is_whole = false;
  uint8_t guards = 0;
  Store store = Store::each;
  uint8_t value = 0;
};

struct Step {
  Op op = Op::constant;
  /// Of a load or an `inside`, the first is the number of its operand.
  std::array<uint8_t, 3> from{};
};

enum class Walk : uint8_t {
  across,  ///< A thread's slots lie along its row, and cover its share of the split.
  stream,  ///< The same, but the thread loops over the split, once for each pass.
  down,    ///< A thread's slots are the same chunk of several rows.
};

struct Structure {
  uint8_t dimensions = 0;
  uint8_t first_row = 0;
  uint8_t first_column = 0;
  bool is_wide = false;  ///< Indices have 64 bits.
  uint8_t width = 1;
  bool is_ragged = false;  ///< The innermost size is no multiple of the width.
  Walk walk = Walk::across;
  uint8_t team_shift = 0;
  uint8_t slots = 1;
  /// Rows are split across blocks, so each pass is a kernel that leaves its results in scratch.
  bool is_staged = false;
  std::array<Operand, kMaxOperands> operands{};
  uint8_t step_count = 0;
  std::array<Step, kMaxInstructions> steps{};

  int team() const { return 1 << team_shift; }
  int threads() const { return team() > kUsualThreads ? team() : kUsualThreads; }
  int teams() const { return threads() / team(); }
  int rows_at_once() const { return walk == Walk::down ? teams() * slots : teams(); }

  unsigned row_bits() const { return (1U << first_column) - (1U << first_row); }
  unsigned column_bits() const { return (1U << dimensions) - (1U << first_column); }
  /// The dimension along which lanes lie, if there are columns.
  unsigned lane_bit() const { return first_column < dimensions ? 1U << (dimensions - 1) : 0; }

  std::string_view key() const {
    return {reinterpret_cast<const char*>(this),
            offsetof(Structure, steps) + step_count * sizeof(Step)};
  }
};
static_assert(std::has_unique_object_representations_v<Structure>, "padding would be in the key");

constexpr bool is_reduction(Op op) { return op == Op::row_sum || op == Op::row_max; }

constexpr int bytes_of(Element type) {
  if (type == Element::fp32) return 4;
  return type == Element::boolean ? 1 : 2;
}

}  // namespace mezzo::kernels::fused::gpu
