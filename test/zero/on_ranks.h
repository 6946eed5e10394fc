// Every rank runs every test, in step with the others. So a test uses EXPECT and never ASSERT, and
// what it does next never depends on a check.
#pragma once

#include <filesystem>

#include "fixture.h"
#include "job.h"
#include "variants.h"

namespace mezzo::test::zero {

using testing::HasSubstr;

/// All ranks call it.
testing::AssertionResult same_on_all_ranks(const Tensor& tensor);

/// One of SGD's or Adam's state tensors, as the optimizer holds it.
Tensor& first_moment(optim::Optimizer& optimizer, const Tensor& parameter);

/// A job on this rank's share of the data, beside the plain one that it must follow.
class OnRanks : public testing::TestWithParam<std::string> {
 protected:
  using MakeModel = std::function<Net()>;

  static constexpr float kScale = 1024;

  void SetUp() override;
  void TearDown() override;

  static bool is(const std::string& word) { return GetParam().find(word) != std::string::npos; }
  static torch::Device device() { return is("cuda") ? mezzo::device() : torch::kCPU; }
  static std::string precision_name() { return GetParam().substr(GetParam().find('_') + 1, 4); }
  static bool is_sharded() { return !is("stage0") && (world_size() > 1 || is("offload")); }
  /// For what only one rank does. It is not the one that prints, unless it is alone.
  static bool is_last_rank() { return rank() == world_size() - 1; }

  /// The relative error of a value, and of a sum of gradients, that the precision allows.
  static double limit() { return is("fp32") ? 1e-5 : is("fp16") ? 1e-2 : 8e-2; }

  /// The same empty folder on all ranks.
  std::filesystem::path folder();

  /// Starts the runtime afresh, and makes both jobs from the settings below.
  void start() { start(make_model); }
  void start(const MakeModel& make_jobs_model);
  /// As a program would that builds its model again. Only an engine can take another layout.
  Job make_job(const Net& model, const std::string& layout = GetParam()) const;

  void on_both(const std::function<void(Job&)>& program);
  void train_both(int first, int end);

  /// All ranks call it. In fp32 it compares the weights. In 16 bits it compares their change,
  /// since weights that had never moved would be within rounding.
  testing::AssertionResult followed(double limit_in_16_bits = limit());

  MakeModel make_model = [this] { return make_net(device(), make_middle); };
  MakeLayers make_middle = normed_layer;
  MakeOptimizer make_optimizer = sgd;
  int accumulation_steps = 1;
  /// More of the config, with a comma after each key.
  std::string keys;
  bool attaches = true;

  /// Members, so that they live until no rank is reading them.
  std::optional<Job> job, reference;
  Tensor initial;

 private:
  std::string json(const std::string& layout) const;

  std::filesystem::path folder_;
};

}  // namespace mezzo::test::zero
