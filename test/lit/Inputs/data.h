#pragma once

#include "net.h"

namespace data = torch::data;
using data::samplers::RandomSampler;
using data::samplers::SequentialSampler;

struct Rows : data::Dataset<Rows> {
  data::Example<> get(size_t) override { return {torch::ones(2), torch::ones(2)}; }
  std::optional<size_t> size() const override { return 8; }
};
