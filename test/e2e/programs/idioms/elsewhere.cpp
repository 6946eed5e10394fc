#include "elsewhere.h"

#include <algorithm>

double peakOf(const Tensor& values) {
  const float* data = values.data_ptr<float>();
  return *std::max_element(data, data + values.numel());
}

void trainElsewhere() { Fitter<MlpImpl>().epoch(); }
