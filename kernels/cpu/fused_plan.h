// The steps that run for each tile of a program, and the memory of their values.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/fused_access.h"
#include "cpu/fused_loops.h"
#include "cpu/fused_tiling.h"
#include "mezzo/kernels/fused.h"

namespace mezzo::kernels::fused {

/// Before the first tile, this has moved along with every dimension.
inline constexpr Dimensions kStart = bit(kNoDimension + 1);
/// This moves with every tile.
inline constexpr Dimensions kEveryTile = bit(kNoDimension + 2);

/// This moves when a tile is not as wide as the last.
inline constexpr Dimensions kWidth = bit(kNoDimension + 3);

struct Step {
  enum class Kind : int8_t { constant, load, compute, reduce, store, store_row, add_rows };
  static constexpr int16_t kNone = -1;

  Kind kind = Kind::constant;
  Shape shape;
  /// The step runs when the tile has moved in one of these. Otherwise its value is still there.
  Dimensions triggers = kEveryTile;
  int16_t value = 0;  ///< What it gives or stores.
  std::array<int16_t, 3> operands{};
  int operand_count = 0;
  int16_t access = kNone;
  /// The access in whose memory the value lives, whenever a tile's rows are whole vectors.
  int16_t home = kNone;
  float constant = 0;
  Loops::Compute compute = nullptr;
  int64_t prefetched_lines = 0;  ///< Before it runs.
  int64_t slot = 0;  ///< In floats, from the start of a thread's memory or of a task's column sums.
  int64_t row_step = 0;
};

/// An access that moves through memory from tile to tile.
struct Stream {
  int16_t access;
  Runs runs;
};

struct Plan {
  /// The program must have been simplified and arranged. It and the loops must outlive the plan.
  Plan(const Program& arranged, const Tiling& chosen_tiling, const Loops& chosen_loops);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;

  const Program& program;
  const Tiling tiling;
  const Loops& loops;
  const int64_t pitch;  ///< A tile's columns, in whole vectors.
  /// Reductions then cover one piece, and a row store adds the piece's number to its address.
  const bool reduces_pieces;

  std::vector<Input> truths;  ///< `inside` is a guarded load of 1.
  std::vector<Access> accesses;
  std::vector<Step> steps;
  std::vector<Stream> streams;
  int64_t slot_floats = 0;
  int64_t sum_floats = 0;  ///< Of a task's column sums.
};

}  // namespace mezzo::kernels::fused
