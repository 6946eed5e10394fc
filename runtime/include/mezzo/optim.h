// Optimizers that DeepSpeed has and LibTorch lacks. mezzo::step runs them on fused kernels, and
// their own step() in LibTorch's ops. A parameter that a group lists twice is updated once.
#pragma once

#include <torch/arg.h>
#include <torch/optim/optimizer.h>
#include <torch/serialize/archive.h>

#include <cstdint>
#include <tuple>
#include <vector>

#include "mezzo/export.h"

namespace mezzo::optim {

struct MEZZO_API LionOptions : torch::optim::OptimizerCloneableOptions<LionOptions> {
  using betas_t = std::tuple<double, double>;

  LionOptions(double rate = 1e-3) : lr_(rate) {}
  TORCH_ARG(double, lr);
  /// DeepSpeed's default. The paper's second beta is 0.99.
  TORCH_ARG(betas_t, betas) = std::make_tuple(0.9, 0.999);
  TORCH_ARG(double, weight_decay) = 0;

 public:
  void serialize(torch::serialize::InputArchive& archive) override;
  void serialize(torch::serialize::OutputArchive& archive) const override;
  double get_lr() const override { return lr_; }
  void set_lr(double rate) override { lr_ = rate; }
};

struct MEZZO_API LionParamState : torch::optim::OptimizerCloneableParamState<LionParamState> {
  TORCH_ARG(at::Tensor, exp_avg);

 public:
  void serialize(torch::serialize::InputArchive& archive) override;
  void serialize(torch::serialize::OutputArchive& archive) const override;
};

/// With sign(0) = 0:
///
///     p = p (1 - lr weight_decay) - lr sign(beta1 m + (1 - beta1) g)
///     m = beta2 m + (1 - beta2) g
class MEZZO_API Lion : public torch::optim::Optimizer {
 public:
  /// Throws mezzo::Error for an option that is out of range.
  explicit Lion(const std::vector<torch::optim::OptimizerParamGroup>& groups,
                const LionOptions& options = {});
  explicit Lion(std::vector<at::Tensor> weights, const LionOptions& options = {});

  /// Throws mezzo::Error for an option that is out of range.
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the base's is not virtual.
  void add_param_group(const torch::optim::OptimizerParamGroup& group);

  at::Tensor step(LossClosure closure = nullptr) override;
  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;
};

struct MEZZO_API LambOptions : torch::optim::OptimizerCloneableOptions<LambOptions> {
  using betas_t = std::tuple<double, double>;

  LambOptions(double rate = 1e-3) : lr_(rate) {}
  TORCH_ARG(double, lr);
  TORCH_ARG(betas_t, betas) = std::make_tuple(0.9, 0.999);
  TORCH_ARG(double, eps) = 1e-8;
  TORCH_ARG(double, weight_decay) = 0;
  TORCH_ARG(bool, bias_correction) = true;
  /// The bounds of the trust ratio.
  TORCH_ARG(double, max_coeff) = 10;
  TORCH_ARG(double, min_coeff) = 0.01;
  TORCH_ARG(bool, eps_inside_sqrt) = false;

 public:
  void serialize(torch::serialize::InputArchive& archive) override;
  void serialize(torch::serialize::OutputArchive& archive) const override;
  double get_lr() const override { return lr_; }
  void set_lr(double rate) override { lr_ = rate; }
};

struct MEZZO_API LambParamState : torch::optim::OptimizerCloneableParamState<LambParamState> {
  TORCH_ARG(int64_t, step) = 0;
  TORCH_ARG(at::Tensor, exp_avg);
  TORCH_ARG(at::Tensor, exp_avg_sq);

 public:
  void serialize(torch::serialize::InputArchive& archive) override;
  void serialize(torch::serialize::OutputArchive& archive) const override;
};

/// DeepSpeed's rule, which corrects the bias after the trust ratio. With Adam's moments m and v:
///
///     u = m / (sqrt(v) + eps) + weight_decay p
///     r = |p| / |u| over each tensor, clamped; or 1 if either norm is 0
///     p = p - lr sqrt(1 - beta2^t) / (1 - beta1^t) r u
class MEZZO_API Lamb : public torch::optim::Optimizer {
 public:
  /// Throws mezzo::Error for an option that is out of range.
  explicit Lamb(const std::vector<torch::optim::OptimizerParamGroup>& groups,
                const LambOptions& options = {});
  explicit Lamb(std::vector<at::Tensor> weights, const LambOptions& options = {});

  /// Throws mezzo::Error for an option that is out of range.
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the base's is not virtual.
  void add_param_group(const torch::optim::OptimizerParamGroup& group);

  at::Tensor step(LossClosure closure = nullptr) override;
  void save(torch::serialize::OutputArchive& archive) const override;
  void load(torch::serialize::InputArchive& archive) override;
};

}  // namespace mezzo::optim
