// Moves the part of a tensor that lies in a tile to or from the tile's fp32 values.
#pragma once

#include <array>
#include <cstdint>

#include "cpu/fused_loops.h"
#include "cpu/fused_prefetch.h"
#include "cpu/fused_tiling.h"
#include "mezzo/kernels/fused.h"

namespace mezzo::kernels::fused {

/// Which of a tile's two directions a value varies in.
struct Shape {
  bool tall = false;
  bool wide = false;
};

class Access {
 public:
  /// The program and the loops must outlive it.
  Access(const Program& program, const Tiling& tiling, const Loops& loops, const Input& input,
         Shape shape);
  Access(const Program& program, const Tiling& tiling, const Loops& loops, const Output& output);

  /// Whether loops can work on the tensor's own memory: each row of a tile is contiguous fp32.
  bool is_direct() const { return is_direct_; }
  Target direct(const Region& tile) const;
  bool transposes() const { return transposes_; }

  /// What a whole tile touches, from its address. None if it is scattered or stays in place.
  Runs runs_of(const Tiling& tiling) const;
  char* address_at(const Region& region) const;

  /// `spare` has room for a tile.
  void load(const Region& tile, Target result, float* spare) const;
  /// `skipped` is added to the address.
  void store(const Region& tile, const Operand& values, float* spare, int64_t skipped = 0) const;

 private:
  /// One dimension of a tile, and those inside it that continue it in memory.
  struct Axis {
    int dimension = kNoDimension;
    int64_t scale = 1;    ///< Elements for each index of the dimension.
    int64_t stride = 0;   ///< In the tensor.
    int64_t columns = 0;  ///< The stride in the tile. It is 0 for the rows.

    int64_t count(const Region& region) const { return region.extent[dimension] * scale; }
    int64_t step(int64_t row_step, int64_t column_step) const {
      return columns == 0 ? row_step : columns * column_step;
    }
  };

  void choose_axes(const Tiling& tiling, Shape shape, int64_t lanes);
  void load_guarded(const Region& tile, Region region, Target result, float* spare) const;
  void load_from(int axis, const Region& region, char* source, Target result, float* spare) const;
  void store_from(int axis, const Region& region, Operand values, char* target, float* spare) const;

  const Program* program_;
  const Loops* loops_;
  const Affine* address_;
  char* data_;
  int64_t bytes_;
  uint32_t guards_ = 0;
  Loops::Load load_ = nullptr;
  Loops::Write store_ = nullptr;
  /// One call of a loop covers the last two.
  std::array<Axis, kMaxDimensions + 1> axes_;
  int axis_count_ = 0;
  bool is_direct_ = false;
  bool transposes_ = false;
};

}  // namespace mezzo::kernels::fused
