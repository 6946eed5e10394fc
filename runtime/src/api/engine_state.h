#pragma once

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <memory>
#include <vector>

#include "api/context.h"
#include "config/config.h"
#include "mezzo/config.h"
#include "session/session.h"

namespace mezzo::detail {

/// An engine's parts.
struct EngineState {
  /// `own_optimizer` may be null.
  EngineState(std::shared_ptr<torch::nn::Module> own_model, const Config& source,
              std::shared_ptr<torch::optim::Optimizer> own_optimizer);

  /// Throws mezzo::Error if there is none.
  torch::optim::Optimizer& required_optimizer() const;
  /// Tells other engines and the free functions whose parameters these are.
  void claim_parameters() const;
  /// The leaves that `loss` should give gradients to. Empty for all of them.
  std::vector<at::Tensor> inputs_for(const at::Tensor& loss) const;
  void clear_gradients() const;

  std::shared_ptr<torch::nn::Module> model;

  std::shared_ptr<torch::optim::Optimizer> optimizer;
  std::shared_ptr<Context> own_context;
  const config::Config& config = *own_context->config();
  std::shared_ptr<session::Session> session = own_context->session();

 private:
  void take_optimizer(const std::vector<at::Tensor>& model_parameters);
};

}  // namespace mezzo::detail
