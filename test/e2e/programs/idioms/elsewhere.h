// The part of the escapes program that is not in its main file.
#pragma once

#include "cases.h"

double peakOf(const Tensor& values);
void trainElsewhere();

template <class Net>
class Fitter {
 public:
  void epoch();

 private:
  Net net_;
  SGD optimizer_{net_.parameters(), 0.15};
};

template <class Net>
void Fitter<Net>::epoch() {
  for (const Sample& s : samples()) {
    const Tensor loss = torch::mse_loss(net_.forward(s.x), s.y);
    optimizer_.zero_grad();
    loss.backward();
    optimizer_.step();
    report(loss, {{"grad", gradientNorm(net_.parameters())}});
  }
}
