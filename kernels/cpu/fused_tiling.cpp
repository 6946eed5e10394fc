#include "cpu/fused_tiling.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

namespace mezzo::kernels::fused {
namespace {

/// A few values of this many points stay in the first-level cache.
constexpr int64_t kTilePoints = 1024;
/// A program this short has so few values that its tiles can be twice as large.
constexpr size_t kShortProgram = 6;
/// A row up to this long is not cut, so that memory is read in order.
constexpr int64_t kWholeRow = 2048;
/// Up to here, keeping a row's values in the second-level cache beats computing them again.
constexpr int64_t kWholeReducedRow = 16384;
constexpr int64_t kMaxTileRows = 64;
/// Narrower rows waste lanes, and smaller tiles spend their time between the loops.
constexpr int64_t kNarrowRow = 64;
constexpr int64_t kSmallTile = 768;
/// The most lanes of the usual vectors, and the floats in a cache line.
constexpr int64_t kLine = 16;
constexpr int64_t kTransposedRows = 32;

struct Order {
  std::array<int, kMaxDimensions> dimensions{};
  int count = 0;
};

/// The address that varies over most of `group`. Stores come first, since scattered ones cost more.
const Affine& leading_address(const Program& program, Dimensions group) {
  for (const Output& output : program.outputs) {
    if (output.store == Store::each) return output.address;
  }
  for (const Input& input : program.inputs) {
    if ((dimensions_of(input.address) & group) == group) return input.address;
  }
  return program.outputs[0].address;
}

void append_group(const Program& program, int first, int end, Order& order) {
  Dimensions group = 0;
  for (int d = first; d < end; ++d) group |= program.sizes[d] > 1 ? bit(d) : 0;
  if (group == 0) return;
  const Affine& address = leading_address(program, group);
  const int begin = order.count;
  for (int d = first; d < end; ++d) {
    if ((group & bit(d)) == 0) continue;
    int at = order.count++;
    for (; at > begin && address.strides[order.dimensions[at - 1]] < address.strides[d]; --at) {
      order.dimensions[at] = order.dimensions[at - 1];
    }
    order.dimensions[at] = d;
  }
}

/// Merges the group that starts at `begin`. The inner dimension of a pair stands for both.
void merge_group(Program& program, int begin, Order& order) {
  int count = begin;
  for (int at = begin; at < order.count; ++at) {
    const int inner = order.dimensions[at];
    if (count > begin) {
      const int outer = order.dimensions[count - 1];
      bool merges = true;
      visit_affines(program, [&](const Affine& affine) {
        merges &= affine.strides[outer] == affine.strides[inner] * program.sizes[inner];
      });
      if (merges) {
        program.sizes[inner] *= program.sizes[outer];
        --count;
      }
    }
    order.dimensions[count++] = inner;
  }
  order.count = count;
}

void reorder(Program& program, const Order& order) {
  const auto reordered = [&](const int64_t* values) {
    std::array<int64_t, kMaxDimensions> result{};
    for (int at = 0; at < order.count; ++at) result[at] = values[order.dimensions[at]];
    return result;
  };
  visit_affines(program,
                [&](Affine& affine) { affine.strides = reordered(affine.strides.data()); });
  const auto sizes = reordered(program.sizes.data());
  program.sizes.assign(sizes.begin(), sizes.begin() + order.count);
}

/// Whether some tensor is contiguous over `outer`, and scattered over `inner`.
bool is_transposed(const Program& program, int outer, int inner) {
  bool found = false;
  const auto check = [&](const Affine& address) {
    found |= address.strides[outer] == 1 && address.strides[inner] > 1;
  };
  for (const Input& input : program.inputs) check(input.address);
  for (const Output& output : program.outputs) check(output.address);
  return found;
}

/// A tile must span both contiguous dimensions, or it uses one element of each cache line.
void bring_transposed_inward(const Program& program, Order& order) {
  int* const dimensions = order.dimensions.data();
  for (int at = order.count - 2; at >= 0; --at) {
    if (!is_transposed(program, dimensions[at], dimensions[order.count - 1])) continue;
    for (; at < order.count - 2; ++at) std::swap(dimensions[at], dimensions[at + 1]);
    return;
  }
}

int choose_first_column(const Program& program) {
  int first = std::max(rank_of(program) - 1, 0);
  for (; first > 0; --first) {
    const int64_t columns = count_points(program, first, rank_of(program));
    const bool is_small = first > 1 && columns * program.sizes[first - 1] < kSmallTile;
    if (columns >= kNarrowRow && !is_small) break;
  }
  return first;
}

/// Whether some input would be read again for each row, unless tiles go down a band.
bool has_column_input(const Program& program, int row_dimension) {
  const Dimensions columns = bits(program.first_column_dimension, rank_of(program));
  return std::any_of(program.inputs.begin(), program.inputs.end(), [&](const Input& input) {
    return stride_of(input.address, row_dimension) == 0 &&
           (dimensions_of(input.address) & columns) != 0;
  });
}

void cut_columns(const Program& program, int64_t most, Tiling& tiling) {
  tiling.first_tile_column = rank_of(program);
  for (int d = rank_of(program) - 1; d >= program.first_column_dimension; --d) {
    const int64_t size = program.sizes[d];
    int64_t step = tiling.pieces > 1 ? 1 : std::min(size, most / tiling.columns);
    // Equal pieces, of whole vectors where that is possible.
    if (step < size && step > kLine)
      step = round_up(divide_up(size, divide_up(size, step - step % kLine)), kLine);
    if (tiling.pieces == 1) tiling.first_tile_column = d;
    tiling.steps[d] = step;
    tiling.columns *= step;
    tiling.pieces *= divide_up(size, step);
  }
}

int innermost_cut(const Program& program, const Tiling& tiling, int end) {
  for (int d = end - 1; d >= 0; --d) {
    if (tiling.steps[d] < program.sizes[d]) return d;
  }
  return kNoDimension;
}

}  // namespace

void arrange_dimensions(Program& program) {
  const bool pointwise = is_pointwise(program);
  const int first_row = has_store(program, Store::column_sum) ? program.first_row_dimension : 0;
  const int first_column = pointwise ? 0 : program.first_column_dimension;
  Order order;
  const auto add_group = [&](int first, int end) {
    const int begin = order.count;
    append_group(program, first, end, order);
    merge_group(program, begin, order);
    return order.count;
  };
  program.first_row_dimension = add_group(0, first_row);
  program.first_column_dimension = add_group(first_row, first_column);
  add_group(first_column, rank_of(program));
  if (pointwise) bring_transposed_inward(program, order);
  reorder(program, order);
  if (pointwise) program.first_column_dimension = choose_first_column(program);
}

Tiling choose_tiling(const Program& program) {
  const int rank = rank_of(program);
  const int first_row = program.first_row_dimension;
  const int first_column = program.first_column_dimension;
  const int64_t columns = count_points(program, first_column, rank);
  const bool reduces = has_reduction(program);
  Tiling tiling;
  tiling.steps.fill(1);
  if (first_row < first_column) tiling.row_dimension = first_column - 1;
  const int64_t inner_rows = first_row < first_column ? program.sizes[first_column - 1] : 1;
  const bool transposes =
      inner_rows > 1 && columns > 1 && is_transposed(program, first_column - 1, rank - 1);

  const int64_t points =
      program.instructions.size() <= kShortProgram ? 2 * kTilePoints : kTilePoints;
  int64_t most_columns = columns <= kWholeRow ? columns : points;
  if (transposes) most_columns = 2 * kTilePoints / std::min(inner_rows, kTransposedRows);
  if (reduces && columns <= (transposes ? kWholeRow : kWholeReducedRow)) most_columns = columns;
  cut_columns(program, most_columns, tiling);

  const int64_t least_rows = transposes ? (reduces ? kLine : kTransposedRows) : 1;
  const int64_t rows = points / round_up(tiling.columns, kLine);
  tiling.rows = std::min(inner_rows, std::clamp(rows, least_rows, kMaxTileRows));
  tiling.steps[tiling.row_dimension] = tiling.rows;
  tiling.batches = count_points(program, 0, first_row);
  const int64_t all_rows = count_points(program, first_row, first_column);
  tiling.row_tiles = all_rows / inner_rows * divide_up(inner_rows, tiling.rows);

  if (reduces && tiling.pieces > 1) {
    tiling.band_tiles = 1;
  } else if (has_store(program, Store::column_sum)) {
    // Long bands lose digits, and short ones leave many sums to add afterwards.
    tiling.band_tiles = std::clamp<int64_t>(tiling.row_tiles / 32, 32, 128);
  } else if (tiling.pieces > 1 && !transposes && has_column_input(program, tiling.row_dimension)) {
    tiling.band_tiles = 32;
  }
  tiling.band_tiles = std::min(tiling.band_tiles, tiling.row_tiles);
  tiling.bands = divide_up(tiling.row_tiles, tiling.band_tiles);
  tiling.moving_dimension =
      innermost_cut(program, tiling, tiling.band_tiles > 1 ? first_column : rank);
  return tiling;
}

Dimensions Cursor::seek(int64_t index, Region& tile) {
  if (index == index_) return 0;
  const bool is_next = index == index_ + 1;
  index_ = index;
  Dimensions moved = 0;
  for (int d = end_ - 1; d >= first_; --d) {
    int64_t origin = tile.origin[d] + steps_[d];
    if (!is_next) {
      const int64_t count = divide_up(sizes_[d], steps_[d]);
      origin = index % count * steps_[d];
      index /= count;
    }
    if (origin >= sizes_[d]) origin = 0;
    if (origin != tile.origin[d]) moved |= bit(d);
    tile.origin[d] = origin;
    tile.extent[d] = std::min(steps_[d], sizes_[d] - origin);
    if (is_next && origin != 0) break;
  }
  return moved;
}

}  // namespace mezzo::kernels::fused
