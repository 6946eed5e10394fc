#pragma once

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <memory>
#include <vector>

#include "api/context.h"
#include "config/config.h"
#include "mezzo/config.h"
#include "session/engine_session.h"

namespace mezzo::detail {

struct EngineState {
  /// `own_optimizer` may be null.
  EngineState(std::shared_ptr<torch::nn::Module> own_model, const Config& source,
              std::shared_ptr<torch::optim::Optimizer> own_optimizer);

  EngineState(const EngineState&) = delete;
  EngineState& operator=(const EngineState&) = delete;
  ~EngineState() {
    session.report_unused_micro_batches();
    context.background_save.tidy_up();
    context.params.release_engine(context);
  }

  /// Throws mezzo::Error if the engine has no optimizer.
  torch::optim::Optimizer& required_optimizer() const;
  /// Registers this engine as the one that updates its optimizer's parameters.
  void claim_parameters() const;
  /// The leaves that `loss` should give gradients to. Empty for all of them.
  std::vector<at::Tensor> inputs_for(const at::Tensor& loss) const;
  void clear_gradients() const;

  std::shared_ptr<torch::nn::Module> model;

  std::shared_ptr<torch::optim::Optimizer> optimizer;
  /// A graph from mezzo::checkpoint may keep the context alive after the engine is gone.
  std::shared_ptr<Context> own_context;
  Context& context = *own_context;
  const config::Config& config = *context.config();
  session::EngineSession& session = context.start_engine_session();

 private:
  void take_optimizer(const std::vector<at::Tensor>& model_parameters);
};

}  // namespace mezzo::detail
