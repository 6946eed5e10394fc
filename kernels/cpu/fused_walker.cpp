#include "cpu/fused_walker.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cpu/tiles.h"

namespace mezzo::kernels::fused {
namespace {

using Kind = Step::Kind;

}  // namespace

AlignedFloats::AlignedFloats(int64_t count)
    : memory_(new float[count + kLineBytes / sizeof(float)]) {
  const size_t past_line = reinterpret_cast<uintptr_t>(memory_.get()) % kLineBytes;
  data_ = memory_.get() + (kLineBytes - past_line) / sizeof(float);
}

Walker::Walker(const Plan& plan, float* band_sums)
    : plan_(plan),
      band_sums_(band_sums),
      memory_(plan.slot_floats + plan.sum_floats + plan.tiling.rows * plan.pitch),
      spare_(memory_.data() + plan.slot_floats + plan.sum_floats),
      values_(plan.program.instructions.size()),
      current_(plan),
      next_(plan) {
  // The lanes past the last column are computed too, and stray subnormals there would be slow.
  if (plan.pitch != plan.tiling.columns) std::fill(memory_.data(), spare_, 0.0F);
}

Walker::Position::Position(const Plan& plan)
    : rows(plan.program, plan.tiling, 0, plan.program.first_column_dimension),
      pieces(plan.program, plan.tiling, plan.program.first_column_dimension,
             rank_of(plan.program)) {
  tile.extent.fill(1);
}

Dimensions Walker::Position::seek(int64_t row_tile, int64_t piece) {
  return rows.seek(row_tile, tile) | pieces.seek(piece, tile);
}

void Walker::prefetch(int64_t row_tile, int64_t piece) {
  next_.seek(row_tile, piece);
  prefetcher_.clear();
  for (const Stream& stream : plan_.streams) {
    Runs runs = stream.runs;
    runs.first = reinterpret_cast<uintptr_t>(plan_.accesses[stream.access].address_at(next_.tile));
    prefetcher_.add(runs);
  }
}

void Walker::run_tasks(int64_t begin, int64_t end) {
  const Tiling& tiling = plan_.tiling;
  int64_t piece = begin % tiling.pieces;
  int64_t band = begin / tiling.pieces % tiling.bands;
  int64_t batch = begin / tiling.pieces / tiling.bands;
  float* const sums = memory_.data() + plan_.slot_floats;
  for (int64_t task = begin; task < end; ++task) {
    std::fill_n(sums, plan_.sum_floats, 0.0F);
    const int64_t first = batch * tiling.row_tiles + band * tiling.band_tiles;
    const int64_t last = std::min(first + tiling.band_tiles, (batch + 1) * tiling.row_tiles) - 1;
    const int64_t next_piece = piece + 1 < tiling.pieces ? piece + 1 : 0;
    for (int64_t row_tile = first; row_tile <= last; ++row_tile) {
      moved_ |= current_.seek(row_tile, piece);
      if (!plan_.streams.empty()) {
        const bool returns = row_tile == last && next_piece > 0;
        prefetch(returns ? first : row_tile + 1, row_tile == last ? next_piece : piece);
      }
      run_tile(piece, sums);
    }
    if (band_sums_ != nullptr) {
      std::copy_n(sums, plan_.sum_floats, band_sums_ + task * plan_.sum_floats);
    } else if (plan_.sum_floats > 0) {
      store_column_sums(sums);
    }
    piece = next_piece;
    if (piece > 0 || ++band < tiling.bands) continue;
    band = 0;
    ++batch;
  }
}

void Walker::run_tile(int64_t piece, float* sums) {
  const Loops& loops = plan_.loops;

  const int64_t rows = tile().extent[plan_.tiling.row_dimension];
  int64_t columns = 1;
  for (int d = plan_.tiling.first_tile_column; d < rank_of(plan_.program); ++d) {
    columns *= tile().extent[d];
  }
  const Dimensions moved = moved_ | (columns != last_columns_ ? kWidth : 0);
  moved_ = kEveryTile;
  last_columns_ = columns;
  // The number of lanes is a power of two.
  const bool whole_vectors = (columns & (loops.lanes - 1)) == 0;
  Operand* const values = values_.data();
  for (const Step& step : plan_.steps) {
    if ((step.triggers & moved) == 0) continue;
    prefetcher_.advance(step.prefetched_lines);
    const bool at_home = whole_vectors && step.home != Step::kNone;
    Operand& value = values[step.value];
    Target result;
    if (step.kind < Kind::store) {
      result = at_home ? plan_.accesses[step.home].direct(tile())
                       : Target{memory_.data() + step.slot, step.row_step};
      value = {result.data, result.row_step, step.shape.wide ? 1 : 0};
    }
    switch (step.kind) {
      case Kind::constant:
        std::fill_n(result.data, loops.lanes, step.constant);
        break;
      case Kind::load:
        if (at_home && step.home == step.access) break;
        plan_.accesses[step.access].load(tile(), result, spare_);
        break;
      case Kind::compute:
      case Kind::reduce:
        step.compute(values[step.operands[0]], values[step.operands[1]], values[step.operands[2]],
                     result, step.shape.tall ? rows : 1,
                     step.shape.wide || step.kind == Kind::reduce ? columns : 1);
        break;
      case Kind::store:
        if (!at_home) plan_.accesses[step.access].store(tile(), value, spare_);
        break;
      case Kind::store_row:
        if (piece > 0 && !plan_.reduces_pieces) break;
        plan_.accesses[step.access].store(tile(), value, spare_, piece);
        break;
      case Kind::add_rows:
        loops.add_rows(value, sums + step.slot, rows, columns);
        break;
    }
  }
}

void Walker::store_column_sums(const float* sums) {
  for (const Step& step : plan_.steps) {
    if (step.kind != Kind::add_rows) continue;
    plan_.accesses[step.access].store(tile(), {sums + step.slot, 0, 1}, spare_);
  }
}

void Walker::finish_column_sums(int64_t batch, int64_t piece) {
  const Tiling& tiling = plan_.tiling;
  const int64_t band_step = tiling.pieces * plan_.sum_floats;
  float* const sums = band_sums_ + batch * tiling.bands * band_step + piece * plan_.sum_floats;
  // In pairs, so that the error grows with the logarithm of the rows.
  for (int64_t gap = 1; gap < tiling.bands; gap *= 2) {
    for (int64_t band = 0; band + gap < tiling.bands; band += 2 * gap) {
      plan_.loops.add_rows({sums + (band + gap) * band_step, 0, 1}, sums + band * band_step, 1,
                           plan_.sum_floats);
    }
  }
  current_.seek(batch * tiling.row_tiles, piece);
  store_column_sums(sums);
}

void run_plan(const Plan& plan, const ParallelFor& parallel_for) {
  const Tiling& tiling = plan.tiling;
  const bool keeps_sums = plan.sum_floats > 0 && tiling.bands > 1;
  const int64_t kept_floats = keeps_sums ? tiling.tasks() * plan.sum_floats : 0;
  const AlignedFloats band_sums(kept_floats);
  cpu::share_tasks(tiling.tasks(), count_points(plan.program), parallel_for,
                   [&](int64_t begin, int64_t end) {
                     Walker(plan, keeps_sums ? band_sums.data() : nullptr).run_tasks(begin, end);
                   });
  if (!keeps_sums) return;
  cpu::share_tasks(tiling.batches * tiling.pieces, kept_floats, parallel_for,
                   [&](int64_t begin, int64_t end) {
                     Walker walker(plan, band_sums.data());
                     for (int64_t at = begin; at < end; ++at) {
                       walker.finish_column_sums(at / tiling.pieces, at % tiling.pieces);
                     }
                   });
}

}  // namespace mezzo::kernels::fused
