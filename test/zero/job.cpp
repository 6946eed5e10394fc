#include "job.h"

namespace mezzo::test::zero {

Job::Optimizer adam(const std::vector<Tensor>& parameters) {
  return std::make_unique<torch::optim::Adam>(
      parameters, torch::optim::AdamOptions(1e-2).eps(1e-2).weight_decay(0.01));
}

Job::Optimizer sgd(const std::vector<Tensor>& parameters) {
  return std::make_unique<torch::optim::SGD>(
      parameters, torch::optim::SGDOptions(0.05).momentum(0.8).weight_decay(0.01));
}

Job::Job(Net built, Optimizer made)
    : model(std::move(built)), optimizer(std::move(made)), device_(model->gain.device()) {}

Job Job::plain(Net model, Optimizer optimizer, int64_t accumulation_steps) {
  Job job(std::move(model), std::move(optimizer));
  job.is_plain_ = true;
  job.accumulation_steps_ = accumulation_steps;
  return job;
}

Job Job::converted(Net model, Optimizer optimizer) {
  return {std::move(model), std::move(optimizer)};
}

Job Job::with_engine(Net model, Optimizer optimizer, const Config& config) {
  Job job(std::move(model), std::move(optimizer));
  job.engine = initialize(job.model, job.optimizer, config);
  return job;
}

Batch Job::batch(int number) const {
  const Batch whole = whole_batch(number, device_);
  return is_plain_ ? whole : whole.share_of(rank());
}

Tensor Job::predict(const Tensor& x) {
  if (is_plain_) return model(x);
  return engine ? engine->forward(x) : autocast([&] { return model(x); });
}

Tensor Job::loss_by_rank(int number, const std::function<void(int rank)>& prepare) {
  std::vector<Tensor> losses;
  for (int each = 0; each < world_size(); ++each) {
    if (!is_plain_ && each != rank()) continue;
    prepare(each);
    losses.push_back(loss_on(whole_batch(number, device_).share_of(each)));
  }
  return torch::stack(losses).mean();
}

void Job::backward(const Tensor& loss, bool retain_graph) {
  if (is_plain_) {
    (loss / accumulation_steps_).backward({}, retain_graph);
  } else if (engine) {
    engine->backward(loss, retain_graph);
  } else {
    mezzo::backward(loss, {}, retain_graph);
  }
}

double Job::clip(double max_norm, double norm_type) {
  if (is_plain_) return nn::utils::clip_grad_norm_(model->parameters(), max_norm, norm_type);
  return mezzo::clip_grad_norm_(model->parameters(), max_norm, norm_type);
}

bool Job::step() { return engine ? engine->step() : step(*optimizer); }

bool Job::step(torch::optim::Optimizer& other) {
  if (!is_plain_) return mezzo::step(other);
  if (++micro_batches_ % accumulation_steps_ != 0) return false;
  other.step();
  return true;
}

bool Job::step_and_clear() {
  const bool updated = step();
  // An engine has cleared them, and a plain job accumulates in them.
  if (is_plain_ ? updated : !engine) optimizer->zero_grad();
  return updated;
}

void Job::train(int first, int end) {
  for (int number = first; number < end; ++number) {
    backward(loss(number));
    step_and_clear();
  }
}

}  // namespace mezzo::test::zero
