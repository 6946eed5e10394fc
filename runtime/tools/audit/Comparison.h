// How one run's losses and gradients differ from those of an fp32 run.
#pragma once

#include "Run.h"

#include <limits>

namespace mezzo::audit {

constexpr double Unknown = std::numeric_limits<double>::quiet_NaN();

/// Ignores values that are Unknown, and returns Unknown if all are.
double median(std::vector<double> Values);

/// The sum of a step's losses.
double lossOf(const record::Step &Step);

struct GradientGap {
  /// The distance from the fp32 gradient, divided by that one's norm.
  double Error = Unknown;
  double Norm = Unknown;
  double NormRatio = Unknown;
  double Cosine = Unknown;
};

struct ParameterComparison {
  /// The medians of its first steps, before the weights have drifted apart.
  GradientGap early() const;
  /// The same for its last steps.
  GradientGap late() const;

  std::string Name;
  std::vector<int64_t> Shape;
  /// One for each applied step in which it had a gradient in fp32.
  std::vector<GradientGap> Gaps;
};

struct LossComparison {
  /// The difference of the means over the later half of the steps, and its
  /// standard error, as shares of the loss's size.
  double Gap = Unknown;
  double StandardError = Unknown;
};

struct Comparison {
  /// The median of Errors over the first steps.
  double earlyError() const;
  double largestLossGap() const;

  /// The steps compared: those before the runs first did different things.
  size_t Steps = 0;
  size_t AppliedSteps = 0;
  std::vector<ParameterComparison> Parameters;
  /// One for each optimizer.
  std::vector<LossComparison> Losses;
  /// For each step, the relative error of all its gradients taken together.
  std::vector<double> Errors;
};

/// The mean losses of one optimizer over the last quarter of the steps that two
/// runs share.
struct LossAtEnd {
  size_t Steps = 0;
  double Tested = Unknown;
  double Reference = Unknown;
  /// The standard error of their difference.
  double StandardError = Unknown;
};

LossAtEnd compareEnds(const Run &Tested, const Run &Reference, int Optimizer);

Comparison compare(const Run &Tested, const Run &Reference);

} // namespace mezzo::audit
