// Which region, if any, the calling thread is in. A region is a scope, such as mezzo::autocast,
// whose ops run under the rules of op_rules.h.
//
// Note [Idle regions]
// The op rules cost each op a fraction of a microsecond, which slows a tiny model noticeably. So a
// region whose last call met no 16-bit tensor starts *idle*: only its matrix products and writes
// are intercepted. If one of those products is worth running in 16 bits, its results are cast back
// to fp32, and the region's next call gets the full rules. The rules cannot be turned on midway,
// since a guard such as InferenceMode restores the dispatch keys as it ends.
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

  /// Casts the results to fp32, unless they return to an enclosing region that takes 16 bits.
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

/// This thread's mode. It is `off` in a backward pass that began inside a region, since backward
/// ops follow the types that forward used.
RegionMode current_mode();

/// Turns the innermost region to fp32, or back. A region that opened in fp32 stays so.
void switch_region(bool lowers);
bool is_switched_off();

/// Where the innermost region was opened. Outside regions, the line's `file` is null.
SourceLine current_region_line();

/// How many regions this thread is in.
int region_depth();

/// Each of these keeps the outermost region from being idle at its next call.
void ask_for_rules();
void note_lowering();
void note_16_bit_argument();

WeightCopies& thread_weight_copies();

/// Turns the op rules off while it lives. They are for forward passes alone, but the program's
/// scope guard may span a whole training step.
class OutsideRegions {
 public:
  /// Reads the settings only if there is a region to leave.
  explicit OutsideRegions(Context& context) {
    if (current_mode() != RegionMode::off) guard_.emplace(context, RegionMode::off);
  }

 private:
  std::optional<Region> guard_;
};

}  // namespace mezzo::detail::autocast
