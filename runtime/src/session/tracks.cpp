#include "session/tracks.h"

#include "mezzo/error.h"
#include "optim/parameters.h"
#include "params/model_registry.h"

namespace mezzo::detail {

const std::shared_ptr<Track>& Tracks::of(const torch::optim::Optimizer& optimizer) {
  std::shared_ptr<Track>& track = tracks_[first_parameter_of(optimizer)];
  if (!track) track = std::make_shared<Track>(Track{++count_, {}, RateKeeper(config_)});
  return track;
}

// One change of optimizer is a rebuild or a new phase. Two close together are a shared parameter.
std::vector<at::Tensor> Tracks::hold(const std::vector<at::Tensor>& parameters,
                                     const torch::optim::Optimizer& optimizer) {
  const int64_t steps = config_.batch.accumulation_steps;
  const std::shared_ptr<Track>& track = of(optimizer);
  std::vector<at::Tensor> taken_over;
  for (size_t i = 0; i < parameters.size(); ++i) {
    Holder& holder = holders_[parameters[i]];
    if (holder.steps_held) ++*holder.steps_held;
    const bool matters = steps > 1 || holder.track == track;
    if (holder.optimizer != nullptr && holder.optimizer != &optimizer && matters) {
      if (holder.steps_held && *holder.steps_held <= steps) {
        throw Error(describe_parameter(parameters[i], i) +
                    " is in two optimizers that take turns, and the accumulation or schedule in " +
                    config_.name +
                    " cannot tell their steps apart.\nGive each optimizer a mezzo::Engine, or "
                    "remove gradient_accumulation_steps and scheduler.");
      }
      holder.steps_held = 0;
    }
    if (holder.track && holder.track != track) taken_over.push_back(parameters[i]);
    holder.track = track;
    holder.optimizer = &optimizer;
  }
  return taken_over;
}

Track* Tracks::holder_of(const at::Tensor& parameter) {
  const Holder* holder = holders_.find(parameter);
  return holder != nullptr ? holder->track.get() : nullptr;
}

std::vector<at::Tensor> Tracks::held_by(const Track& track) {
  std::vector<at::Tensor> parameters;
  holders_.for_each([&](const at::Tensor& parameter, const Holder& holder) {
    if (holder.track.get() == &track) parameters.push_back(parameter);
  });
  return parameters;
}

}  // namespace mezzo::detail
