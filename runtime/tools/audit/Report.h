// All that an audit has learnt. Each kind of output is written from this.
#pragma once

#include "Comparison.h"
#include "Ops.h"
#include "Profile.h"

namespace mezzo::audit {

/// From best to worst.
enum class Verdict { Safe, Unclear, Unsafe };
const char *nameOf(Verdict Given);

struct Finding {
  /// "fault", "doubt" or "note".
  const char *severity() const;

  /// The best verdict that a type with this finding can get.
  Verdict Effect = Verdict::Safe;
  std::string Kind;
  /// The op that the cure is for, and its region, if it has those.
  std::string Region;
  std::string OpName;
  std::string Text;
  std::string Cure;
};

/// A run, and how it differs from fp32.
struct Trial {
  double secondsPerStep() const;
  double peakBytes() const;
  const Run &longest() const { return Long ? *Long : Real; }

  Run Real;
  /// The fp32 run that skips the same steps, if any were skipped.
  std::optional<Run> Matched;
  Comparison Gaps;
  /// A run of many more steps, with only its losses.
  std::optional<Run> Long;
  /// From a run of its own, since profiling takes time and memory.
  std::optional<Profile> Profiled;
};

struct TypeReport : Trial {
  Verdict verdict() const;

  std::string Type;
  Run Traced;
  std::vector<Op> Ops;
  std::vector<Finding> Findings;
};

struct Report {
  Verdict verdict() const;
  double speedOf(const Trial &Tried) const;
  double memoryOf(const Trial &Tried) const;
  /// Whether fp32's own rounding is much of this parameter's gradient, as for a
  /// bias before a norm.
  bool isNoise(size_t Parameter) const;
  /// Whether fp32's rounding affects this gradient far more than the others.
  bool isFragile(size_t Parameter) const;
  /// The largest relative difference between the two fp32 runs' gradients, over
  /// their first steps.
  double noiseOf(size_t Parameter) const;

  /// The type to train in, which may be fp32, and a sentence on why.
  std::pair<std::string, std::string> advice() const;

  std::vector<std::string> Command;
  /// Whether this audits inference. Each region then counts as a step, and its
  /// results are compared in place of gradients.
  bool Infers = false;
  Trial Reference;
  /// fp32 again, with weights that are moved by one rounding error.
  Trial Noise;
  /// The median of noiseOf() over the parameters.
  double UsualNoise = 0;
  std::vector<TypeReport> Types;
};

/// The heading and a row for each run, as the terminal and the page show them.
std::vector<std::vector<std::string>> summaryOf(const Report &Audit);

} // namespace mezzo::audit
