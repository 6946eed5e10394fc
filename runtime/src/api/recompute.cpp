#include "mezzo/recompute.h"
#include "api/context.h"
#include "recompute/recording.h"

namespace mezzo::detail {

Recorder::Recorder(std::vector<at::Tensor> arguments, const torch::nn::Module* module)
    : recording_(std::make_unique<recompute::Recording>(current_context(), std::move(arguments),
                                                        module)) {}

Recorder::~Recorder() = default;

std::vector<at::Tensor> Recorder::finish(std::vector<at::Tensor> results,
                                         const std::vector<at::Tensor>& arguments,
                                         std::function<std::vector<at::Tensor>()> replay) {
  recording_->check_arguments(arguments);
  return recompute::Recording::replace_graph(std::move(recording_), std::move(results),
                                             std::move(replay));
}

}  // namespace mezzo::detail
