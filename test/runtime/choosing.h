#pragma once

#include "autocast/precision/sites.h"
#include "fixture.h"

namespace mezzo::test {

/// With MEZZO_LOWER=auto. A GPU counts as a small one, so that models that a CPU lowers will do.
class Choosing : public OnDevice {
 protected:
  static constexpr int64_t kRows = 256, kWidth = 128;

  void SetUp() override {
    OnDevice::SetUp();
    if (IsSkipped()) return;
    restart_choosing();
  }

  void TearDown() override { test_context().all_sites.listener = nullptr; }

  void restart_choosing(const char* lowering = "auto") {
    restart(precision_name(), {kScale}, lowering);
    test_context().settings().gpu_multiprocessors = 1;
    test_context().all_sites.listener = [this](const detail::autocast::Decision& each) {
      decisions.push_back(each);
    };
  }

  std::vector<std::string> moved() const {
    std::vector<std::string> names;
    names.reserve(decisions.size());
    for (const detail::autocast::Decision& each : decisions) names.push_back(each.name);
    return names;
  }

  template <class Body>
  static torch::Dtype type_in_region(Body body) {
    // An idle region would give fp32 at its first large product.
    const auto type = [&] { return autocast([&] { return body().scalar_type(); }); };
    type();
    return type();
  }

  /// A harmless layer, and a head whose results are `offset` and a little.
  static nn::Sequential two_layers(double offset) {
    const nn::Linear body(kWidth, kWidth), head(kWidth, kWidth);
    nn::init::constant_(head->bias, offset);
    auto model = on_device(nn::Sequential({{"body", body}, {"relu", nn::ReLU()}, {"head", head}}));
    attach(model);
    return model;
  }

  /// Where the type's steps are as large as the head's variation.
  static double harmful_offset() { return is_fp16() ? 1500 : 200; }

  std::vector<detail::autocast::Decision> decisions;
};

}  // namespace mezzo::test
