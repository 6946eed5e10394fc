#pragma once

#include <cmath>
#include <cstdint>

namespace mezzo::kernels {

/// The weights of an exponential moving average.
struct MovingAverage {
  explicit MovingAverage(double beta)
      : kept(static_cast<float>(beta)), added(static_cast<float>(1 - beta)) {}

  float kept;
  // Subtracted in double precision: in fp32, 1 - 0.999 has only four good digits.
  float added;
};

/// `1 - beta^step` for both moments, or 1 if `options` turn the correction off.
class BiasCorrection {
 public:
  struct Divisors {
    double momentum = 1;
    double variance = 1;
  };

  template <typename Options>
  explicit BiasCorrection(const Options& options)
      : beta1_(options.beta1), beta2_(options.beta2), is_on_(options.bias_correction) {}

  Divisors at(int64_t step) {
    // Parameters are nearly always at the same step, and pow() costs as much as a small tensor.
    if (is_on_ && step != step_) {
      step_ = step;
      const auto power = static_cast<double>(step);
      divisors_ = {1 - std::pow(beta1_, power), 1 - std::pow(beta2_, power)};
    }
    return divisors_;
  }

 private:
  double beta1_;
  double beta2_;
  bool is_on_;
  int64_t step_ = -1;
  Divisors divisors_;
};

}  // namespace mezzo::kernels
