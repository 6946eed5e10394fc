#include "autocast/fusion/graph/space.h"

#include <algorithm>

namespace mezzo::detail::autocast::graph {
namespace {

using kernels::fused::kMaxDimensions;

void add_multiple(Affine& total, int64_t factor, const Affine& term) {
  total.offset += factor * term.offset;
  for (int loop = 0; loop < kMaxDimensions; ++loop)
    total.strides[loop] += factor * term.strides[loop];
}

/// The node's dimension in which a step of `stride` moves, or -1.
int dimension_for(const Node& node, int64_t stride) {
  for (size_t d = 0; d < node.sizes.size(); ++d) {
    if (stride >= node.strides[d] && stride < node.strides[d] * node.sizes[d])
      return stride % node.strides[d] == 0 ? static_cast<int>(d) : -1;
  }
  return -1;
}

}  // namespace

bool are_equal(const Affine& a, const Affine& b) {
  return a.offset == b.offset && a.strides == b.strides;
}

bool are_equal(const Point& a, const Point& b) {
  return std::equal(a.begin(), a.end(), b.begin(), b.end(),
                    [](const Affine& one, const Affine& other) { return are_equal(one, other); });
}

Affine address_at(const Point& point, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                  int64_t offset) {
  Affine address{offset, {}};
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] > 1) add_multiple(address, strides[d], point[d]);
  }
  return address;
}

Loops loops_in(const Affine& function) {
  Loops loops = 0;
  for (int loop = 0; loop < kMaxDimensions; ++loop)
    loops |= function.strides[loop] != 0 ? Loops{1} << loop : 0;
  return loops;
}

Sizes outermost_first(c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  Sizes dimensions;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] > 1) dimensions.push_back(static_cast<int64_t>(d));
  }
  // A broadcast dimension has no place of its own, so it goes outermost.
  const auto rank = [&](int64_t d) {
    return std::pair(strides[d] != 0 ? -strides[d] : INT64_MIN, d);
  };
  std::sort(dimensions.begin(), dimensions.end(),
            [&](int64_t a, int64_t b) { return rank(a) < rank(b); });
  return dimensions;
}

Space::Space(c10::IntArrayRef sizes, c10::IntArrayRef dimensions) {
  for (const int64_t d : dimensions) sizes_.push_back(sizes[d]);
}

int64_t Space::points_from(int first) const {
  return c10::multiply_integers(c10::IntArrayRef(sizes_).slice(first));
}

std::pair<int64_t, int64_t> Space::range_of(const Affine& function) const {
  int64_t highest = function.offset;
  for (int loop = 0; loop < count(); ++loop) highest += function.strides[loop] * (sizes_[loop] - 1);
  return {function.offset, highest};
}

std::optional<Space::Division> Space::divide(const Affine& function, int64_t divisor) {
  Division result;
  result.remainder.offset = (function.offset % divisor + divisor) % divisor;
  result.quotient.offset = (function.offset - result.remainder.offset) / divisor;
  for (int loop = 0; loop < count(); ++loop) {
    const int64_t stride = function.strides[loop], size = sizes_[loop];
    if (stride % divisor == 0) {
      result.quotient.strides[loop] = stride / divisor;
    } else if (stride * (size - 1) < divisor) {
      result.remainder.strides[loop] = stride;
    } else {
      const bool can_split =
          divisor % stride == 0 && size % (divisor / stride) == 0 && count() < kMaxDimensions;
      if (can_split) wanted_split_ = Split{loop, divisor / stride};
      return std::nullopt;
    }
  }
  if (range_of(result.remainder).second >= divisor) return std::nullopt;
  return result;
}

void Space::split() {
  const auto [loop, inner_size] = *std::exchange(wanted_split_, std::nullopt);
  sizes_[loop] /= inner_size;
  sizes_.insert(sizes_.begin() + loop + 1, inner_size);
}

bool Space::spread(int first, c10::IntArrayRef sizes, c10::IntArrayRef dimensions, Point& point) {
  Affine rest;
  for (int loop = first; loop < count(); ++loop) rest.strides[loop] = points_from(loop + 1);
  for (auto d = dimensions.rbegin(); d != dimensions.rend(); ++d) {
    const std::optional<Division> parts = divide(rest, sizes[*d]);
    if (!parts) return false;
    point[*d] = parts->remainder;
    rest = parts->quotient;
  }
  return true;
}

std::optional<Point> Space::point_in_node(const Value& view, const Point& point) {
  const Node& node = *view.node;
  Point inside(node.sizes.size());
  // The highest coordinate that the view reaches, which must not carry into the next dimension.
  Sizes highest(node.sizes.size(), 0);
  for (size_t d = 0; d < node.sizes.size(); ++d) {
    if (node.sizes[d] > 1)
      highest[d] = inside[d].offset = view.offset / node.strides[d] % node.sizes[d];
  }
  for (size_t own = 0; own < view.sizes.size(); ++own) {
    Affine rest = point[own];
    for (int64_t size = view.sizes[own], stride = view.strides[own]; size > 1 && stride != 0;) {
      const int d = dimension_for(node, stride);
      if (d < 0) return std::nullopt;
      const int64_t step = stride / node.strides[d];
      int64_t taken = size;
      Affine part = rest;
      if ((size - 1) * step >= node.sizes[d]) {
        taken = node.sizes[d] / step;
        if (node.sizes[d] % step != 0 || size % taken != 0) return std::nullopt;
        const std::optional<Division> parts = divide(rest, taken);
        if (!parts) return std::nullopt;
        part = parts->remainder;
        rest = parts->quotient;
      }
      add_multiple(inside[d], step, part);
      highest[d] += (taken - 1) * step;
      if (highest[d] >= node.sizes[d]) return std::nullopt;
      size /= taken;
      stride *= taken;
    }
  }
  return inside;
}

std::optional<Loops> Space::loops_covering(const Point& point, c10::IntArrayRef sizes) const {
  Loops used = 0;
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] == 1) continue;
    if (point[d].offset != 0 || (used & loops_in(point[d])) != 0) return std::nullopt;
    // The loops must be the digits of the coordinate.
    Loops digits = 0;
    for (int64_t place = 1; place != sizes[d];) {
      const auto found = std::find(point[d].strides.begin(), point[d].strides.end(), place);
      if (found == point[d].strides.end()) return std::nullopt;
      const auto loop = found - point[d].strides.begin();
      digits |= Loops{1} << loop;
      place *= sizes_[loop];
    }
    if (digits != loops_in(point[d])) return std::nullopt;
    used |= digits;
  }
  return used;
}

}  // namespace mezzo::detail::autocast::graph
