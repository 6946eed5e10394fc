// Seeded programs that mix everything that may change a model between and within its steps.
#include <random>

#include "on_ranks.h"

namespace mezzo::test::zero {
namespace {

/// A frozen layer that follows a trained one, and a buffer that follows the batches.
struct Follower : nn::Module {
  Tensor forward(const Tensor& x) {
    if (is_training()) {
      const torch::NoGradGuard no_grad;
      slow->weight.copy_(0.9 * slow->weight + 0.1 * fast->weight);
      mean.lerp_(x.detach().to(torch::kFloat).mean(0), 0.2);
    }
    return (fast(x) + 0.5 * slow(x)).tanh();
  }

  nn::Linear fast = register_module("fast", nn::Linear(kWidth, kWidth));
  nn::Linear slow = register_module("slow", nn::Linear(kWidth, kWidth));
  Tensor mean = register_buffer("mean", torch::zeros({kWidth}));
};

class Generated : public OnRanks {
 protected:
  static Follower& follower_of(const Net& model) { return *model->middle->ptr(0)->as<Follower>(); }

  void run_program(unsigned seed) {
    SCOPED_TRACE(c10::str("seed ", seed));
    std::mt19937 random(seed);
    make_optimizer = seed % 2 == 0 ? sgd : adam;
    accumulation_steps = seed % 3 == 2 ? 2 : 1;
    make_middle = [] {
      const auto follower = std::make_shared<Follower>();
      for (const Tensor& each : follower->slow->parameters()) each.set_requires_grad(false);
      return nn::Sequential(follower);
    };
    start();
    frozen_.assign(job->model->parameters().size(), false);
    for (int batch = 0; batch < 24; ++batch) {
      train_both(batch, batch + 1);
      const bool has_updated = (batch + 1) % accumulation_steps == 0;
      const unsigned action = random() % 10, which = random() % frozen_.size();
      if (action < 2) resume();
      if (action == 2 && rank() == static_cast<int>(which) % world_size()) evaluate();
      if (action == 3 && has_updated) freeze(which);
      if (action > 5) on_both([&](Job& each) { write(action, each.model->parameters()[which]); });
    }
    EXPECT_TRUE(followed());
    EXPECT_TRUE(near(follower_of(job->model).mean, follower_of(reference->model).mean, limit()));
  }

 private:
  static void write(unsigned kind, const Tensor& parameter) {
    const torch::NoGradGuard no_grad;
    if (kind == 6) parameter.mul_(1.0005);
    if (kind == 7) parameter.data().view(-1)[0].fill_(0.1);
    if (kind == 8) parameter.set_data(parameter.detach() * 0.9995);
    if (kind == 9 && parameter.is_cpu())
      parameter.data_ptr<float>()[parameter.numel() - 1] += 0.01F;
  }

  void evaluate() {
    const torch::NoGradGuard no_grad;
    std::vector<Tensor> predictions;
    on_both([&](Job& each) {
      each.model->eval();
      predictions.push_back(each.predict(whole_batch(99, device()).x));
      each.model->train();
    });
    EXPECT_TRUE(near(predictions[1], predictions[0], limit()));
  }

  void freeze(size_t which) {
    frozen_[which] = true;
    on_both([&](Job& each) { each.model->parameters()[which].set_requires_grad(false); });
  }

  /// Saves, and goes on with new objects that have only what the files hold.
  void resume() {
    const std::string model_file = folder() / "model.pt", state_file = folder() / "optimizer.pt";
    if (job->engine) {
      job->engine->save_checkpoint(folder() / "checkpoints");
    } else {
      mezzo::save(job->model, model_file);
      mezzo::save(*job->optimizer, state_file);
    }
    job.reset();
    const Net model = make_net(device(), make_middle, /*seed=*/7);
    job = make_job(model);
    if (job->engine) {
      job->engine->load_checkpoint(folder() / "checkpoints");
    } else {
      mezzo::load(job->model, model_file);
      mezzo::load(*job->optimizer, state_file);
    }
    for (size_t i = 0; i < frozen_.size(); ++i) {
      if (frozen_[i]) model->parameters()[i].set_requires_grad(false);
    }
  }

  std::vector<bool> frozen_;
};

TEST_P(Generated, ProgramsMatchOneFp32Process) {
  const auto first =
      static_cast<unsigned>(3 * (GetParam().size() + GetParam()[GetParam().find("stage") + 5]));
  for (unsigned seed = first; seed < first + 3; ++seed) run_program(seed);
}

MEZZO_TEST_EACH_LAYOUT(Generated, "converted", "engine");

}  // namespace
}  // namespace mezzo::test::zero
