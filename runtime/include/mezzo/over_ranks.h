// What a loop over a shared loader collects, made that of all the ranks. Every rank makes these
// calls, and gets the same result in its own variable. On one rank they do nothing.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "mezzo/parcel.h"
#include "mezzo/ranks.h"

namespace mezzo {
namespace detail {

enum class Merge { assign, add, subtract, max, min };

/// `assign` works in place, so that views and accessors of `own` stay valid.
MEZZO_API at::Tensor merge_tensors(const at::Tensor& own, const at::Tensor& other, Merge how);
/// Undefined if all the parts are.
MEZZO_API at::Tensor join_rows(const std::vector<at::Tensor>& parts);
MEZZO_API void require_growth(bool has_only_grown, const char* call);

/// Element by element. An element that only `other` has is copied.
template <class T>
void merge(T& into, const T& other, Merge how) {
  if constexpr (std::is_same_v<T, at::Tensor>) {
    // Elements may share one tensor, as those of `std::vector(n, torch::zeros(…))` do.
    into = how == Merge::assign && into.use_count() > 1 ? other : merge_tensors(into, other, how);
  } else if constexpr (std::is_arithmetic_v<T>) {
    if (how == Merge::assign) into = other;
    if (how == Merge::add) into = static_cast<T>(into + other);
    if (how == Merge::subtract) into = static_cast<T>(into - other);
    if (how == Merge::max) into = std::max(into, other);
    if (how == Merge::min) into = std::min(into, other);
  } else if constexpr (kHas<MappedType, T>) {
    for (const auto& [key, value] : other) {
      const auto [own, is_new] = into.try_emplace(key, value);
      if (!is_new) detail::merge(own->second, value, how);
    }
  } else {
    const size_t common = std::min(std::size(into), std::size(other));
    for (size_t i = 0; i < common; ++i) detail::merge(into[i], other[i], how);
    if constexpr (kHas<Resize, T>) into.insert(into.end(), other.begin() + common, other.end());
  }
}

/// A copy that shares no tensor with its original. It may be a C array, and too large for a stack.
template <class T>
class Copy {
 public:
  explicit Copy(Parcel parcel) { parcel.take(box_->value); }
  T& operator*() const { return box_->value; }

 private:
  struct Box {
    T value;
  };
  std::unique_ptr<Box> box_ = std::make_unique<Box>();
};

template <class T>
Parcel parcel_of(const T& value) {
  Parcel parcel;
  parcel.put(value);
  return parcel;
}

/// Merges every rank's `share` into `start`, in rank order, and gives `value` the result.
template <class T>
void merge_ranks(T& value, Parcel start, const Parcel& share, Merge how, const char* call) {
  using Plain = std::remove_const_t<T>;
  const Copy<Plain> result(std::move(start));
  for (Parcel& theirs : share.of_ranks(call))
    detail::merge(*result, *Copy<Plain>(std::move(theirs)), how);
  if constexpr (std::is_same_v<T, const at::Tensor>) {
    merge_tensors(value, *result, Merge::assign);
  } else if constexpr (std::is_same_v<T, at::Tensor>) {
    value = merge_tensors(value, *result, Merge::assign);
  } else {
    detail::merge(value, *result, Merge::assign);
  }
}

template <class T>
void keep_extreme(T& value, Merge how, const char* call) {
  if (world_size() == 1) return;
  const Parcel own = parcel_of(value);
  merge_ranks(value, own, own, how, call);
}

}  // namespace detail

// The next three take a number, a tensor, or an array, vector, deque or map of them, at any depth.

/// Leaves in each element the largest value that any rank has there.
template <class T>
void max_over_ranks(T& value) {
  detail::keep_extreme(value, detail::Merge::max, "mezzo::max_over_ranks");
}

template <class T>
void min_over_ranks(T& value) {
  detail::keep_extreme(value, detail::Merge::min, "mezzo::min_over_ranks");
}

/// For a total over examples. Make it before the loop: what the total holds then counts once.
template <class T>
class SumOverRanks {
 public:
  explicit SumOverRanks(T& total) : total_(total) {
    if (world_size() > 1) start_ = detail::parcel_of(total_);
  }

  /// Adds what the other ranks have added since then, or since the last call.
  void combine() {
    if (world_size() == 1) return;
    using Copy = detail::Copy<std::remove_const_t<T>>;
    const Copy added(detail::parcel_of(total_));
    detail::merge(*added, *Copy(start_), detail::Merge::subtract);
    detail::merge_ranks(total_, start_, detail::parcel_of(*added), detail::Merge::add,
                        "mezzo::SumOverRanks");
    start_ = detail::parcel_of(total_);
  }

 private:
  T& total_;
  detail::Parcel start_;
};

/// For a vector, a deque or a tensor to which the loop appends values or rows for its examples.
template <class List>
class ListOverRanks {
 public:
  explicit ListOverRanks(List& list) : list_(list), bounds_{length()} {}

  /// Call it before each batch's values are appended.
  void next_batch() {
    if (world_size() > 1) bounds_.push_back(length());
  }

  /// Puts in the other ranks' new values, in the order of the global batches.
  void combine() {
    if (world_size() == 1) return;
    bounds_.push_back(length());
    detail::Parcel own;
    own.put(bounds_.size() - 1);
    for (size_t i = 1; i < bounds_.size(); ++i) own.put(part(bounds_[i - 1], bounds_[i]));
    std::vector<std::vector<List>> batches;
    for (detail::Parcel& theirs : own.of_ranks("mezzo::ListOverRanks")) {
      const auto count = theirs.take<size_t>();
      batches.resize(std::max(batches.size(), count));
      for (size_t i = 0; i < count; ++i) batches[i].push_back(theirs.take<List>());
    }
    if constexpr (kIsTensor) {
      std::vector<at::Tensor> parts{part(0, bounds_.front())};
      for (const auto& shares : batches) parts.insert(parts.end(), shares.begin(), shares.end());
      if (at::Tensor joined = detail::join_rows(parts); joined.defined()) list_ = std::move(joined);
    } else {
      list_.resize(bounds_.front());
      for (const auto& shares : batches)
        for (const List& share : shares) list_.insert(list_.end(), share.begin(), share.end());
    }
    bounds_ = {length()};
  }

 private:
  static constexpr bool kIsTensor = std::is_same_v<List, at::Tensor>;

  size_t length() const {
    if constexpr (kIsTensor) {
      return list_.defined() ? list_.size(0) : 0;
    } else {
      return list_.size();
    }
  }

  List part(size_t begin, size_t end) const {
    detail::require_growth(begin <= end && end <= length(), "mezzo::ListOverRanks");
    if (begin == end) return {};
    if constexpr (kIsTensor) {
      return list_.slice(0, begin, end);
    } else {
      return List(list_.begin() + begin, list_.begin() + end);
    }
  }

  List& list_;
  /// The list's length before the loop, and before each batch.
  std::vector<size_t> bounds_;
};

/// For a vector or a deque to which the loop appends a tensor with a row for each of its examples.
template <class List>
class RowsOverRanks {
 public:
  explicit RowsOverRanks(List& list) : list_(list), start_(list.size()) {}

  /// Gives each new tensor the rows of its global batch.
  void combine() {
    if (world_size() == 1) return;
    detail::require_growth(start_ <= list_.size(), "mezzo::RowsOverRanks");
    const auto own = detail::parcel_of(List(list_.begin() + start_, list_.end()));
    std::vector<std::vector<at::Tensor>> batches;
    for (detail::Parcel& theirs : own.of_ranks("mezzo::RowsOverRanks")) {
      const auto shares = theirs.template take<List>();
      batches.resize(std::max(batches.size(), shares.size()));
      for (size_t i = 0; i < shares.size(); ++i) batches[i].push_back(shares[i]);
    }
    list_.resize(start_);
    for (const auto& shares : batches) list_.push_back(detail::join_rows(shares));
    start_ = list_.size();
  }

 private:
  List& list_;
  size_t start_;
};

}  // namespace mezzo
