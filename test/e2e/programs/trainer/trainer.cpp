#include "trainer.h"

Trainer::Trainer(torch::Device device) {
  encoder_->to(device);
  classifier_->to(device);
  encoder_->frozen->weight.set_requires_grad(false);
  optimizers_.push_back(
      std::make_unique<torch::optim::SGD>(encoder_->parameters(), torch::optim::SGDOptions(0.05).momentum(0.5)));
  optimizers_.push_back(std::make_unique<torch::optim::RMSprop>(classifier_->parameters(), 0.01));
  schedule_ = std::make_unique<torch::optim::StepLR>(*optimizers_[0], 30, 0.5);
}

double Trainer::update() {
  const auto norm = torch::nn::utils::clip_grad_norm_(encoder_->parameters(), 0.8);
  for (const auto& optimizer : optimizers_) optimizer->step();
  schedule_->step();
  encoder_->zero_grad();
  classifier_->zero_grad(/*set_to_none=*/false);
  return std::max(norm, 0.0);
}
