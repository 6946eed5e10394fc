// Which region, if any, the calling thread is in.
//
// Note [Idle regions]
// The op rules cost each op a fraction of a microsecond, which a tiny model would feel. So a region
// whose last call met no 16-bit tensor starts *idle*: only its products and writes are seen. A
// product that is worth lowering gives fp32 results there, and the region's next call has the
// rules. They cannot be turned on midway, since a guard such as InferenceMode puts the keys back as
// it ends.
#pragma once

#include <optional>
#include <vector>

#include "autocast/weight_copies.h"
#include "env/stopwatch.h"
#include "mezzo/autocast.h"

namespace mezzo::detail::autocast {

class Context;

/// Puts this thread in a region of the given mode for as long as it lives.
class Region {
 public:
  explicit Region(Context& context, RegionMode mode, SourceLine line = {});
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  /// Upcasts the results, unless a region that takes 16 bits receives them.
  void finish(c10::function_ref<void(TensorEdit)> each_result) const;

 private:
  Context& context_;
  env::Stopwatch* stopwatch_ = nullptr;
  bool active_ = false;
  bool upcasts_results_ = false;
  bool is_observed_ = false;
  RegionMode outer_mode_ = RegionMode::off;
  SourceLine outer_line_;
  int outer_graph_task_ = -1;
  bool outer_evaluates_in_fp32_ = false;
  bool was_idle_ = false;
  c10::DispatchKeySet outer_included_;
  c10::DispatchKeySet outer_excluded_;
};

/// `off` in a backward pass that began inside a region: its ops follow the types that forward used.
RegionMode current_mode();

/// Where the innermost region was opened. It has no file outside regions.
SourceLine current_region_line();

/// How many regions this thread is in.
int region_depth();

/// Each of these keeps the outermost region from being idle at its next call.
void ask_for_rules();
void note_lowering();
void note_16_bit_argument();

WeightCopies& thread_weight_copies();

/// A scope guard may span a whole training step, but the op rules are for forward alone.
class OutsideRegions {
 public:
  /// It reads the settings only if there is a region to leave.
  explicit OutsideRegions(Context& context) {
    if (current_mode() != RegionMode::off) guard_.emplace(context, RegionMode::off);
  }

 private:
  std::optional<Region> guard_;
};

}  // namespace mezzo::detail::autocast
