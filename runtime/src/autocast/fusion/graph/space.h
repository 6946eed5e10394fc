// Follows a kernel's loops through views. Each coordinate of a node is an affine function of the
// loops' counters. A view that merges or splits dimensions may need a loop to be split first.
#pragma once

#include <optional>

#include "autocast/fusion/graph/node.h"

namespace mezzo::detail::autocast::graph {

using kernels::fused::Affine;

/// One coordinate for each dimension of a node or view.
using Point = c10::SmallVector<Affine, 5>;

/// One bit for each loop.
using Loops = uint32_t;

bool are_equal(const Affine& a, const Affine& b);
bool are_equal(const Point& a, const Point& b);

/// `offset + sum(strides[d] * point[d])`
Affine address_at(const Point& point, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                  int64_t offset);

Loops loops_in(const Affine& function);

/// The dimensions with more than one element, from the largest stride to the smallest.
Sizes outermost_first(c10::IntArrayRef sizes, c10::IntArrayRef strides);

/// A kernel's nest of loops. A function that returns nothing may ask for a split.
class Space {
 public:
  /// Has one loop for each of `dimensions`, the outermost first.
  Space(c10::IntArrayRef sizes, c10::IntArrayRef dimensions);

  const Sizes& sizes() const { return sizes_; }
  int count() const { return static_cast<int>(sizes_.size()); }
  Loops loops_from(int first) const { return (Loops{1} << count()) - (Loops{1} << first); }
  int64_t points_from(int first) const;

  std::pair<int64_t, int64_t> range_of(const Affine& function) const;

  /// Has the loops from `first` on run over `dimensions` of `point`, the outermost first.
  bool spread(int first, c10::IntArrayRef sizes, c10::IntArrayRef dimensions, Point& point);

  /// Where in its node the view's element at `point` is.
  std::optional<Point> point_in_node(const Value& view, const Point& point);

  /// The loops that `point` depends on, if they visit each element of a node of `sizes` once.
  std::optional<Loops> loops_covering(const Point& point, c10::IntArrayRef sizes) const;

  bool wants_split() const { return wanted_split_.has_value(); }
  /// Every function that was found before is then out of date.
  void split();

 private:
  struct Division {
    Affine quotient, remainder;
  };
  struct Split {
    int loop;
    int64_t inner_size;
  };

  std::optional<Division> divide(const Affine& function, int64_t divisor);

  Sizes sizes_;
  std::optional<Split> wanted_split_;
};

}  // namespace mezzo::detail::autocast::graph
