// Which region, if any, the calling thread is in.
#pragma once

#include <optional>

#include "mezzo/autocast.h"
#include "region/weight_copies.h"
#include "support/region_key.h"

namespace mezzo::detail {

/// `off` in a backward pass that began inside a region: its ops follow the types that forward used.
RegionMode current_mode();

/// Where the innermost region was opened. It has no file outside regions.
SourceLine current_region_line();

WeightCopies& thread_weight_copies();

/// A scope guard may span a whole training step, but the op rules are for forward alone.
class OutsideRegions {
 public:
  /// It reads the settings only if there is a region to leave.
  OutsideRegions() {
    if (current_mode() != RegionMode::off) guard_.emplace(RegionMode::off);
  }

 private:
  std::optional<RegionGuard> guard_;
};

}  // namespace mezzo::detail
