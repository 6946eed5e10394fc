// One training loop for the three ways to run it, so that a test states its idiom once.
#pragma once

#include <memory>
#include <optional>

#include "mezzo/mezzo.h"
#include "mezzo/ranks.h"
#include "net.h"

namespace mezzo::test::zero {

/// With an epsilon near the size of a small gradient. A tiny one would hide a wrong scale.
std::unique_ptr<torch::optim::Optimizer> adam(const std::vector<Tensor>& parameters);
std::unique_ptr<torch::optim::Optimizer> sgd(const std::vector<Tensor>& parameters);

class Job {
 public:
  using Optimizer = std::unique_ptr<torch::optim::Optimizer>;

  /// LibTorch alone, in fp32, on whole batches.
  static Job plain(Net model, Optimizer optimizer, int64_t accumulation_steps = 1);
  /// mezzo's free functions, on this rank's share. The caller attaches the model.
  static Job converted(Net model, Optimizer optimizer);
  static Job with_engine(Net model, Optimizer optimizer, const Config& config);

  bool is_plain() const { return is_plain_; }
  Batch batch(int number) const;

  Tensor predict(const Tensor& x);
  Tensor loss_on(const Batch& rows) { return torch::mse_loss(predict(rows.x), rows.y); }
  Tensor loss(int number) { return loss_on(batch(number)); }
  /// The loss of a program whose ranks differ. A plain job takes the mean over all of them.
  Tensor loss_by_rank(int number, const std::function<void(int rank)>& prepare);

  void backward(const Tensor& loss, bool retain_graph = false);
  double clip(double max_norm, double norm_type = 2);
  /// Whether it updated the weights.
  bool step();
  bool step(torch::optim::Optimizer& other);
  bool step_and_clear();

  /// One micro-batch for each number from `first`, and before `end`.
  void train(int first, int end);

  Net model;
  std::shared_ptr<torch::optim::Optimizer> optimizer;
  std::optional<Engine<NetImpl>> engine;

 private:
  Job(Net built, Optimizer made);

  torch::Device device_;
  bool is_plain_ = false;
  int64_t accumulation_steps_ = 1;
  int64_t micro_batches_ = 0;
};

}  // namespace mezzo::test::zero
