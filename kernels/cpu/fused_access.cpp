#include "cpu/fused_access.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/fused_elements.h"

namespace mezzo::kernels::fused {
namespace {

/// With fewer elements across, a block of a transposition is mostly empty.
constexpr int64_t kLeastTransposed = 4;

int64_t value_at(const Affine& affine, const Region& region, int rank) {
  int64_t value = affine.offset;
  for (int d = 0; d < rank; ++d) value += affine.strides[d] * region.origin[d];
  return value;
}

/// How many steps of `stride` it takes to cover `distance`, but at most `limit`.
int64_t steps_to(int64_t distance, int64_t stride, int64_t limit) {
  if (distance <= 0) return 0;
  return std::min(stride == 1 ? distance : divide_up(distance, stride), limit);
}

}  // namespace

Access::Access(const Program& program, const Tiling& tiling, const Loops& loops, const Input& input,
               Shape shape)
    : program_(&program),
      loops_(&loops),
      address_(&input.address),
      data_(static_cast<char*>(const_cast<void*>(input.data))),
      bytes_(bytes_of(input.type)),
      guards_(input.guards),
      load_(loops.load(input.type)) {
  choose_axes(tiling, shape, loops.lanes);
}

Access::Access(const Program& program, const Tiling& tiling, const Loops& loops,
               const Output& output)
    : program_(&program),
      loops_(&loops),
      address_(&output.address),
      data_(static_cast<char*>(output.data)),
      bytes_(bytes_of(output.type)),
      store_(loops.store(output.type)) {
  choose_axes(tiling, {output.store != Store::column_sum, output.store != Store::row}, 1);
}

void Access::choose_axes(const Tiling& tiling, Shape shape, int64_t lanes) {
  const int row = shape.tall ? tiling.row_dimension : kNoDimension;
  axes_[axis_count_++] = {row, 1, stride_of(*address_, row), 0};
  const Dimensions guarded = dimensions_of_guards(*program_, guards_);
  int64_t columns = tiling.columns;
  for (int d = tiling.first_tile_column; shape.wide && d < rank_of(*program_); ++d) {
    const int64_t size = tiling.steps[d];
    columns /= size;
    const Axis axis = {d, 1, address_->strides[d], columns};
    Axis& outer = axes_[axis_count_ - 1];
    if (axis_count_ > 1 && outer.stride == axis.stride * size && (guarded & bit(d)) == 0) {
      outer = {outer.dimension, outer.scale * size, axis.stride, columns};
    } else {
      axes_[axis_count_++] = axis;
    }
  }
  if (axis_count_ == 1) axes_[axis_count_++] = {kNoDimension, lanes, 0, 1};

  const Axis& inner = axes_[axis_count_ - 1];
  is_direct_ = bytes_ == sizeof(float) && axis_count_ == 2 && inner.stride == 1 && guards_ == 0;
  const auto size_of = [&](const Axis& axis) { return tiling.steps[axis.dimension] * axis.scale; };
  const auto transposes = [&](const Axis& axis) {
    return inner.stride > 1 && axis.stride == 1 &&
           std::min(size_of(axis), size_of(inner)) >= kLeastTransposed;
  };
  Axis& outer = axes_[axis_count_ - 2];
  for (int at = 0; at < axis_count_ - 2 && !transposes(outer); ++at) {
    if (transposes(axes_[at]) || size_of(axes_[at]) > size_of(outer)) std::swap(axes_[at], outer);
  }
  transposes_ = transposes(outer);
}

char* Access::address_at(const Region& region) const {
  return data_ + value_at(*address_, region, rank_of(*program_)) * bytes_;
}

Runs Access::runs_of(const Tiling& tiling) const {
  const bool moves = stride_of(*address_, tiling.moving_dimension) != 0;
  Axis outer = axes_[axis_count_ - 2];
  Axis inner = axes_[axis_count_ - 1];
  if (outer.stride == 1 && inner.stride > 1) std::swap(outer, inner);
  if (!moves || inner.stride != 1 || guards_ != 0) return {};
  int64_t count = outer.stride == 0 ? 1 : tiling.steps[outer.dimension] * outer.scale;
  int64_t length = tiling.steps[inner.dimension] * inner.scale;
  if (outer.stride == length) length *= std::exchange(count, 1);
  return {0, count, outer.stride * bytes_, divide_up(length * bytes_, kLineBytes)};
}

Target Access::direct(const Region& tile) const {
  return {reinterpret_cast<float*>(address_at(tile)), axes_[0].stride};
}

void Access::load(const Region& tile, Target result, float* spare) const {
  if (guards_ == 0) return load_from(0, tile, address_at(tile), result, spare);
  int64_t rows = 1;
  int64_t columns = 1;
  for (int at = 0; at < axis_count_; ++at) {
    (axes_[at].columns == 0 ? rows : columns) *= axes_[at].count(tile);
  }
  if (result.row_step == columns) columns *= std::exchange(rows, 1);
  for (int64_t row = 0; row < rows; ++row) {
    std::memset(result.data + row * result.row_step, 0, columns * sizeof(float));
  }
  load_guarded(tile, tile, result, spare);
}

/// Shrinks `region` to where the guards hold. If that is no box, it goes slice by slice.
void Access::load_guarded(const Region& tile, Region region, Target result, float* spare) const {
  const int rank = rank_of(*program_);
  for (int index = 0; guards_ >> index != 0; ++index) {
    if ((guards_ >> index & 1) == 0) continue;
    const auto& [position, size] = program_->guards[index];
    const int64_t first = value_at(position, region, rank);
    int64_t last = first;
    int outermost = kNoDimension;
    int varying = 0;
    for (int d = rank - 1; d >= 0; --d) {
      if (position.strides[d] == 0 || region.extent[d] == 1) continue;
      last += position.strides[d] * (region.extent[d] - 1);
      outermost = d;
      ++varying;
    }
    if (last < 0 || first >= size) return;
    if (first >= 0 && last < size) continue;
    int64_t& origin = region.origin[outermost];
    int64_t& extent = region.extent[outermost];
    if (varying > 1) {
      for (const int64_t end = origin + std::exchange(extent, 1); origin < end; ++origin) {
        load_guarded(tile, region, result, spare);
      }
      return;
    }
    const int64_t begin = steps_to(-first, position.strides[outermost], extent);
    extent = steps_to(size - first, position.strides[outermost], extent) - begin;
    origin += begin;
    if (extent <= 0) return;
  }
  for (int at = 0; at < axis_count_; ++at) {
    const Axis& axis = axes_[at];
    const int64_t skipped = region.origin[axis.dimension] - tile.origin[axis.dimension];
    result.data += skipped * axis.scale * axis.step(result.row_step, 1);
  }
  load_from(0, region, address_at(region), result, spare);
}

void Access::load_from(int axis, const Region& region, char* source, Target result,
                       float* spare) const {
  const Axis& outer = axes_[axis];
  const int64_t count = outer.count(region);
  const int64_t step = outer.step(result.row_step, 1);
  if (axis < axis_count_ - 2) {
    for (int64_t at = 0; at < count; ++at) {
      load_from(axis + 1, region, source + at * outer.stride * bytes_,
                {result.data + at * step, result.row_step}, spare);
    }
    return;
  }
  const Axis& inner = axes_[axis + 1];
  const int64_t length = inner.count(region);
  if (!transposes_) {
    return load_({source, outer.stride, inner.stride}, {result.data, step}, count, length);
  }
  // Short rows that follow each other go as one, in whole vectors.
  const int64_t joined = inner.stride == count ? length : 1;
  load_({source, inner.stride, 1}, {spare, count}, length / joined, count * joined);
  loops_->transpose({spare, count, 1}, {result.data, step}, length, count);
}

void Access::store(const Region& tile, const Operand& values, float* spare, int64_t skipped) const {
  store_from(0, tile, values, address_at(tile) + skipped * bytes_, spare);
}

void Access::store_from(int axis, const Region& region, Operand values, char* target,
                        float* spare) const {
  const Axis& outer = axes_[axis];
  const int64_t count = outer.count(region);
  const int64_t step = outer.step(values.row_step, values.column_step);
  if (axis < axis_count_ - 2) {
    for (int64_t at = 0; at < count; ++at) {
      store_from(axis + 1, region, {values.data + at * step, values.row_step, values.column_step},
                 target + at * outer.stride * bytes_, spare);
    }
    return;
  }
  const Axis& inner = axes_[axis + 1];
  const int64_t length = inner.count(region);
  values.row_step = step;
  if (!transposes_ || values.column_step == 0) {
    return store_(values, {target, outer.stride, inner.stride}, count, length);
  }
  loops_->transpose(values, {spare, count}, count, length);
  const int64_t joined = inner.stride == count ? length : 1;
  store_({spare, count, 1}, {target, inner.stride, 1}, length / joined, count * joined);
}

}  // namespace mezzo::kernels::fused
