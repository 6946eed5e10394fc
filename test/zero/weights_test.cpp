// Reading, writing, saving and loading the weights between steps.
#include <sstream>

#include "on_ranks.h"

namespace mezzo::test::zero {
namespace {

class Weights : public OnRanks {
 protected:
  static Tensor evaluate(Job& which) {
    const torch::NoGradGuard no_grad;
    which.model->eval();
    Tensor prediction = which.predict(whole_batch(99, device()).x);
    which.model->train();
    return prediction;
  }

  void expect_same_evaluation() {
    EXPECT_TRUE(near(evaluate(*job), evaluate(*reference), limit()));
  }
};

TEST_P(Weights, EvaluationOnAllRanksGivesTheSameBitsAndChangesNothing) {
  start();
  for (int number = 0; number < 3; ++number) {
    expect_same_evaluation();
    EXPECT_TRUE(same_on_all_ranks(evaluate(*job)));
    train_both(number, number + 1);
  }
  EXPECT_TRUE(followed());
}

TEST_P(Weights, OneRankAloneMayEvaluateAtAnyTime) {
  start();
  for (int number = 0; number < 4; ++number) {
    const bool evaluates = rank() == number % world_size();
    if (evaluates) expect_same_evaluation();
    on_both([&](Job& each) { each.backward(each.loss(number)); });
    if (evaluates) expect_same_evaluation();
    on_both([](Job& each) { each.step_and_clear(); });
  }
  EXPECT_TRUE(followed());
}

TEST_P(Weights, AForwardPassNeedNotBeFollowedByABackwardOne) {
  start();
  for (int number = 0; number < 3; ++number) {
    const Tensor abandoned = is_last_rank() ? job->loss(50) : Tensor();
    train_both(number, number + 1);
  }
  EXPECT_TRUE(followed());
}

TEST_P(Weights, OneRankAloneMayPrintThem) {
  start();
  if (!is_last_rank()) return;
  EXPECT_EQ(c10::str(weight(job->model->input->weight)), c10::str(reference->model->input->weight));
  EXPECT_EQ(weight(job->model->gain).item<float>(), reference->model->gain.item<float>());
}

TEST_P(Weights, MayBeWrittenBetweenSteps) {
  start();
  on_both([](Job& each) {
    for (int number = 0; number < 3; ++number) {
      each.train(number, number + 1);
      const torch::NoGradGuard no_grad;
      weight(each.model->input->weight).data().clamp_(-0.3, 0.3);
      weight(each.model->offsets)[1].zero_();
      weight(each.model->gain).mul_(0.99);
      // These two do not go through mezzo::weight.
      each.model->branch->weight.clamp_(-0.25, 0.25);
      each.model->output->bias.data().fill_(0.125);
    }
  });
  EXPECT_TRUE(followed());
  expect_same_evaluation();
}

TEST_P(Weights, MayBeLoadedExactlyFromLibTorchsFileBetweenSteps) {
  start();
  train_both(0, 2);
  const std::string file = folder() / "other.pt";
  const Net other = make_net(device(), normed_layer, /*seed=*/7);
  if (rank() == 0) torch::save(other, file);
  barrier();
  mezzo::load(job->model, file);
  torch::load(reference->model, file);
  initial = values_of(other);
  EXPECT_TRUE(near(values_of(job->model), initial, 0));
  train_both(2, 4);
  EXPECT_TRUE(followed());
}

TEST_P(Weights, OneRankAloneMaySaveThem) {
  start();
  train_both(0, 2);
  const std::string file = folder() / "model.pt";
  if (is_last_rank()) {
    mezzo::save(job->model, file);
    Net loaded = make_model();
    torch::load(loaded, file);
    EXPECT_TRUE(near(values_of(loaded), values_of(job->model), 0));
  }
  train_both(2, 3);
  EXPECT_TRUE(followed());
}

TEST_P(Weights, OneRankMaySaveAveragedOnesWhileTheOthersSwapThemBack) {
  start();
  train_both(0, 2);
  const std::string file = folder() / "averaged.pt";
  const Net averaged = make_net(device(), normed_layer, /*seed=*/7);
  const Parameters parameters = job->model->parameters();
  {
    const torch::NoGradGuard no_grad;
    std::vector<Tensor> trained;
    for (size_t i = 0; i < parameters.size(); ++i) {
      trained.push_back(weight(parameters[i]).clone());
      weight(parameters[i]).copy_(averaged->parameters()[i]);
    }
    if (rank() == 0) mezzo::save(job->model, file);
    for (size_t i = 0; i < parameters.size(); ++i) weight(parameters[i]).copy_(trained[i]);
  }
  barrier();
  Net loaded = make_model();
  torch::load(loaded, file);
  EXPECT_TRUE(near(values_of(loaded), values_of(averaged), 0));
  train_both(2, 3);
  EXPECT_TRUE(followed());
}

TEST_P(Weights, MayBeSwappedOutAndBackBySetData) {
  start();
  const Net averaged = make_net(device(), normed_layer, /*seed=*/7);
  const torch::Dtype type = job->model->input->weight.scalar_type();
  for (int number = 0; number < 3; ++number) {
    train_both(number, number + 1);
    std::vector<Tensor> predictions;
    on_both([&](Job& each) {
      const Tensor& parameter = each.model->input->weight;
      const Tensor backup = weight(parameter).data();
      weight(parameter).set_data(averaged->input->weight.data());
      predictions.push_back(evaluate(each));
      weight(parameter).set_data(backup);
    });
    EXPECT_TRUE(near(predictions[1], predictions[0], limit()));
  }
  EXPECT_TRUE(followed());
  EXPECT_EQ(job->model->input->weight.scalar_type(), type);
}

TEST_P(Weights, OneThatLeavesItsShardIsStillSavedInFull) {
  start();
  job->train(0, 2);
  const Tensor trained = values_of(job->model);
  // What `model->to(torch::kCPU)` does on a GPU.
  for (const Tensor& parameter : job->model->parameters()) {
    parameter.set_data(parameter.detach().to(device(), parameter.scalar_type(), false, true));
  }
  std::stringstream stream;
  mezzo::save(job->model, stream);
  Net loaded = make_model();
  torch::load(loaded, stream);
  EXPECT_TRUE(near(values_of(loaded), trained, 0));
}

TEST_P(Weights, ARawPointerFollowsThemAndMayBeWrittenThrough) {
  if (is("cuda")) GTEST_SKIP() << "the host cannot use the pointer";
  start();
  train_both(0, 2);
  on_both([](Job& each) {
    const Tensor& matrix = each.model->branch->weight;
    auto* values = matrix.detach().view(-1).data_ptr<float>();
    for (int number = 2; number < 6; ++number) {
      values[3] = values[matrix.numel() - 1] = 0.5;
      each.train(number, number + 1);
      EXPECT_TRUE(near(torch::from_blob(values, matrix.sizes()), matrix.detach(), 0));
    }
  });
  EXPECT_TRUE(followed());
}

TEST_P(Weights, OneRankAloneMayTakeAPointerOrGiveThemToTorchSave) {
  if (is("cuda")) GTEST_SKIP() << "the host cannot use the pointer";
  start();
  train_both(0, 4);
  const Tensor trained = values_of(job->model);
  if (is_last_rank()) {
    const Tensor& matrix = job->model->input->weight;
    EXPECT_EQ(matrix.const_data_ptr<float>()[0], matrix[0][0].item<float>());
    std::stringstream stream;
    torch::save(job->model, stream);
    Net loaded = make_model();
    torch::load(loaded, stream);
    EXPECT_TRUE(near(values_of(loaded), trained, 0));
  }
  train_both(4, 6);
  EXPECT_TRUE(followed());
}

TEST_P(Weights, AliasesFromBeforeAndAfterShardingFollowThem) {
  Tensor earlier;
  start([&] {
    Net model = make_model();
    earlier = model->branch->weight.detach()[1];
    return model;
  });
  const Tensor later = job->model->offsets.detach()[1];
  train_both(0, 4);
  EXPECT_TRUE(near(earlier, job->model->branch->weight.detach()[1], 0));
  EXPECT_TRUE(near(later, job->model->offsets.detach()[1], 0));
  EXPECT_TRUE(followed());
}

TEST_P(Weights, ASaveOverAnEarlierFileIsCompleteOnEveryRanksReturn) {
  start();
  const std::string file = folder() / "model.pt";
  for (int number = 0; number < 3; ++number) {
    job->train(number, number + 1);
    mezzo::save(job->model, file);
    Net loaded = make_model();
    torch::load(loaded, file);
    EXPECT_TRUE(near(values_of(loaded), values_of(job->model), 0));
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder()), {}), 1);
}

TEST_P(Weights, EachRanksStreamGetsTheWholeModel) {
  start();
  job->train(0, 2);
  std::stringstream stream;
  mezzo::save(job->model, stream);
  Net loaded = make_model();
  torch::load(loaded, stream);
  EXPECT_TRUE(near(values_of(loaded), values_of(job->model), 0));
}

TEST_P(Weights, AModelAndItsOptimizerMayBeSavedRebuiltAndLoaded) {
  make_optimizer = adam;
  start();
  train_both(0, 2);
  const std::string model_file = folder() / "model.pt", state_file = folder() / "optimizer.pt";
  mezzo::save(job->model, model_file);
  mezzo::save(*job->optimizer, state_file);
  job.reset();
  job = make_job(make_net(device(), normed_layer, /*seed=*/7));
  mezzo::load(job->model, model_file);
  mezzo::load(*job->optimizer, state_file);
  train_both(2, 4);
  EXPECT_TRUE(followed());
}

MEZZO_TEST_EACH_LAYOUT(Weights, "converted", "engine");

}  // namespace
}  // namespace mezzo::test::zero
