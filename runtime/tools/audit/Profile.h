// Where a step's time and memory go, from a profiled run.
#pragma once

#include "Places.h"
#include "Run.h"

#include <array>
#include <tuple>

namespace mezzo::audit {

/// In the order of record::Phase.
constexpr std::array<const char *, 4> PhaseNames{"forward", "backward",
                                                 "update", "other"};

/// The time of a step, and the memory that is alive at the peak. Memory counts
/// under the phase that allocated it.
struct Cost {
  double seconds() const;
  int64_t bytes() const;
  void add(const Cost &More);

  std::array<double, PhaseNames.size()> Seconds{};
  std::array<int64_t, PhaseNames.size()> Bytes{};
};

/// An op of the program. Any part may be empty.
struct Owner {
  bool operator<(const Owner &Other) const {
    return std::tie(Where.name(), Layer, Op) <
           std::tie(Other.Where.name(), Other.Layer, Other.Op);
  }

  Place Where;
  std::string Layer;
  std::string Op;
};

struct Profile {
  /// Whether any step was profiled.
  bool exists() const { return !Timed.empty(); }

  std::string Type;
  Run Recorded;
  /// By the run's numbers.
  std::vector<std::string> Names;
  std::vector<Owner> Owners;
  /// The steps, from 0, that the times are the mean of.
  std::set<size_t> Timed;

  /// Each of the three maps adds up to the whole.
  Cost Whole;
  std::map<std::string, Cost> Layers;
  std::map<std::string, Cost> Lines;
  std::map<Owner, Cost> Ops;

  /// What is missing from it or unusual, in sentences.
  std::vector<std::string> Notes;
};

/// Fills in the rest of each profile from its run.
void sumUp(const std::vector<Profile *> &Profiles);

} // namespace mezzo::audit
