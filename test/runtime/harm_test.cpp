#include <sstream>
#include <thread>

#include "autocast/precision/harm_check.h"
#include "autocast/precision/shadows.h"
#include "choosing.h"
#include "scratch_folder.h"

namespace mezzo::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Checks : public Choosing {
 protected:
  static Tensor forward(nn::Sequential& model, const Tensor& x) {
    return autocast([&] { return model->forward(x); });
  }

  /// Returns whether it was checked.
  static bool regress(nn::Sequential& model, optim::Optimizer& optimizer, double offset) {
    const Tensor x = randn({kRows, kWidth});
    const Tensor y = forward(model, x);
    const bool is_checked = detail::autocast::is_checking();
    optimizer.zero_grad();
    backward(torch::mse_loss(y, offset + 0.2 * x));
    step(optimizer);
    return is_checked;
  }
};
MEZZO_TEST_EVERYWHERE(Checks);

TEST_P(Checks, OnlyTheLayerThatDoesHarmMoves) {
  nn::Sequential model = two_layers(harmful_offset());
  optim::SGD optimizer(model->parameters(), 0.01);
  for (int i = 0; i < 3; ++i) regress(model, optimizer, harmful_offset());
  ASSERT_THAT(moved(), ElementsAre("layer 'head'"));
  EXPECT_THAT(decisions[0].reason, HasSubstr("mse_loss()"));
  const Tensor x = randn({kRows, kWidth});
  EXPECT_EQ(type_in_region([&] { return model->at<nn::LinearImpl>(0).forward(x); }), low());
  const torch::NoGradGuard no_grad;
  EXPECT_EQ(type_in_region([&] { return model->forward(x); }), torch::kFloat);
}

TEST_P(Checks, ComeAtGrowingIntervals) {
  nn::Sequential model = two_layers(0);
  optim::SGD optimizer(model->parameters(), 0.01);
  std::vector<int> checked;
  for (int i = 1; i <= 18; ++i) {
    if (regress(model, optimizer, 0)) checked.push_back(i);
  }
  EXPECT_THAT(checked, ElementsAre(1, 2, 17));
  EXPECT_THAT(moved(), IsEmpty());
}

TEST_P(Checks, ComeAgainOnceTheLossHasFallenToTheNoise) {
  nn::Sequential model = two_layers(0);
  const Tensor x = randn({kRows, kWidth}), exact = model->forward(x).detach();
  const Tensor residual = randn({kRows, kWidth});
  for (int i = 0; i < 16 && decisions.empty(); ++i) {
    backward(torch::mse_loss(forward(model, x), exact + (i < 4 ? 1 : 1e-6) * residual));
  }
  EXPECT_THAT(moved(), testing::Not(IsEmpty()));
}

TEST_P(Checks, ChangeNoResultRandomNumberBufferOrHook) {
  const auto run = [&](const char* lowering) {
    restart_choosing(lowering);
    auto model = on_device(nn::Sequential(nn::Linear(kWidth, kWidth), nn::BatchNorm1d(kWidth),
                                          nn::Dropout(0.3), nn::Linear(kWidth, kWidth),
                                          nn::LayerNorm(nn::LayerNormOptions({kWidth})),
                                          nn::Linear(kWidth, kWidth)));
    attach(model);
    std::vector<Tensor> seen;
    const Tensor logits = autocast([&] {
      const Tensor h = model->forward(randn({kRows, kWidth})), heads = h.view({1, 2, kRows, -1});
      h.register_hook([&](const Tensor& gradient) { seen.push_back(gradient.clone()); });
      return torch::scaled_dot_product_attention(heads, heads, heads, {}, 0.2).reshape_as(h);
    });
    EXPECT_EQ(detail::autocast::is_checking(), lowering == std::string("auto"));
    const Tensor loss = torch::cross_entropy_loss(logits, logits.argmax(1).roll(1));
    backward(loss);
    seen.insert(seen.end(), {loss, torch::rand({4}, device()), model->parameters().front().grad()});
    for (const Tensor& buffer : model->buffers()) seen.push_back(buffer);
    return seen;
  };
  const std::vector<Tensor> checked = run("auto"), plain = run("all");
  ASSERT_EQ(checked.size(), plain.size());
  // A GPU's attention adds its gradients up in no fixed order.
  for (size_t i = 0; i < plain.size(); ++i) {
    EXPECT_TRUE(near(checked[i], plain[i], device().is_cpu() ? 0 : tolerance())) << i;
  }
  EXPECT_THAT(moved(), IsEmpty());
}

TEST_P(Checks, TheFirstResultOfInferenceIsMended) {
  nn::Sequential model = two_layers(harmful_offset());
  const Tensor x = randn({kRows, kWidth});
  {
    const torch::InferenceMode inference;
    const double offset = harmful_offset();
    EXPECT_TRUE(near(forward(model, x) - offset, model->forward(x) - offset, 1e-3));
  }
  EXPECT_THAT(moved(), ElementsAre("layer 'head'"));
  // Evaluation on one rank, or now and then, must not change how the model trains.
  EXPECT_EQ(type_in_region([&] { return model->forward(x); }), low());
}

TEST_P(Checks, FollowADifferenceOfTwoCalls) {
  nn::Sequential model = two_layers(0);
  const torch::NoGradGuard no_grad;
  const Tensor x = randn({kRows, kWidth}), exact = model->forward(x + 1e-3) - model->forward(x);
  for (int call = 0; call < 3; ++call) {
    EXPECT_TRUE(near(forward(model, x + 1e-3) - forward(model, x), exact, 0.01));
  }
  EXPECT_EQ(decisions.size(), 2);
}

TEST_P(Checks, MendTheChoiceOfANeighbour) {
  const double offset = is_fp16() ? 16 : 6;
  const Tensor book = (randn({512, kWidth}) + offset).requires_grad_(),
               x = randn({kRows, kWidth}) + offset;
  const auto nearest = [&] { return (book.square().sum(1) - 2 * x.mm(book.t())).argmin(1); };
  EXPECT_TRUE(autocast(nearest).equal(nearest()));
  ASSERT_EQ(decisions.size(), 1);
  EXPECT_THAT(decisions[0].reason, HasSubstr("argmin()"));
}

TEST_P(Checks, LeaveAMaximumOverManyPointsAlone) {
  nn::Sequential model = two_layers(2);
  autocast([&] { return std::get<0>(model->forward(randn({2, 1024, kWidth})).max(1)); });
  EXPECT_THAT(moved(), IsEmpty());
}

TEST_P(Checks, KeepTheFactorsThatAResultWasMadeFrom) {
  const torch::NoGradGuard no_grad;
  const Tensor queries = randn({512, 64}), bank = randn({8192, 64}),
               exact = queries.mm(bank.t()).argmax(1);
  const Tensor scores = autocast([&] { return queries.mm(bank.t()); });
  bank.normal_();
  EXPECT_GT(scores.argmax(1).eq(exact).sum().item<int>(), 460);
  EXPECT_THAT(moved(), IsEmpty());
}

TEST_P(Checks, EndWithTheirThreadOrGuard) {
  nn::Sequential model = two_layers(0);
  int checks = 0;
  const auto predict = [&] {
    const torch::InferenceMode inference;
    Tensor y = forward(model, randn({kRows, kWidth}));
    checks += detail::autocast::is_checking() ? 1 : 0;
    return y;
  };
  for (int call = 0; call < 6; ++call) std::thread(predict).join();
  EXPECT_EQ(checks, 2);
  model = two_layers(0);
  for (int call = 0; call < 6; ++call) predict();
  EXPECT_EQ(checks, 4);
}

TEST_P(Checks, LeaveAProductWithZerosAlone) {
  const Tensor down = parameter({kWidth, kWidth}), up = full({kWidth, kWidth}, 0).requires_grad_();
  const Tensor x = randn({kRows, kWidth});
  backward(autocast([&] { return x + x.mm(down).mm(up); }).square().mean());
  EXPECT_THAT(moved(), IsEmpty());
}

TEST_P(Checks, MendAnOpThatFailsOnlyIn16Bits) {
  const Tensor h = (randn({kRows, 8}).mm(randn({8, kWidth}))).requires_grad_();
  const auto covariance = [&] { return h.t().mm(h) / kRows + 2e-4 * torch::eye(kWidth, device()); };
  const Tensor exact = torch::linalg_cholesky(covariance());
  EXPECT_TRUE(near(torch::linalg_cholesky(autocast(covariance)), exact, 1e-2));
  ASSERT_EQ(decisions.size(), 1);
  EXPECT_THAT(decisions[0].reason, HasSubstr("linalg_cholesky() fail"));
}

TEST_P(Checks, ComeAgainWhenTheDataChange) {
  auto model = on_device(nn::Sequential(nn::Linear(kWidth, kWidth), nn::BatchNorm1d(kWidth)));
  const torch::NoGradGuard no_grad;
  for (int call = 0; call < 6; ++call) {
    const Tensor x = randn({kRows, kWidth}) + (call < 5 ? 0 : 10 * harmful_offset());
    EXPECT_TRUE(near(forward(model, x), model->forward(x), tolerance()));
    EXPECT_EQ(decisions.size(), call < 5 ? 0 : 1);
  }
}

TEST_P(Checks, ComeAgainWhenTheLossJumps) {
  nn::Sequential model = two_layers(0);
  std::vector<int> checked;
  for (int i = 1; i <= 16; ++i) {
    const Tensor y = forward(model, randn({kRows, kWidth}));
    if (detail::autocast::is_checking()) checked.push_back(i);
    backward(torch::mse_loss(y, full({kRows, kWidth}, i < 5 ? 1 : 3)));
  }
  EXPECT_THAT(checked, ElementsAre(1, 2, testing::Gt(5)));
}

TEST_P(Checks, FindAGradientWhoseTermsCancel) {
  nn::Sequential model = two_layers(0);
  const Tensor x = randn({kRows, kWidth}), nearby = x + 1e-4 * randn({kRows, kWidth});
  const Tensor seed = randn({kRows, kWidth}) / kRows;
  backward({forward(model, x), forward(model, nearby)}, {seed, -seed});
  ASSERT_THAT(moved(), testing::Contains("layer 'head'"));
  EXPECT_THAT(decisions[0].reason, HasSubstr("cancel"));
}

TEST_P(Checks, JudgeLogitsThatAreNeverWholeInFp32) {
  for (const double offset : {0.0, 2 * harmful_offset()}) {
    auto head = on_device(nn::Linear(64, 8192));
    nn::init::constant_(head->bias, offset);
    attach(head);
    const Tensor logits = autocast([&] { return head(randn({2, 256, 64})); });
    const Tensor classes = torch::randint(8192, {512}, torch::kLong).to(device());
    const Tensor loss = torch::cross_entropy_loss(logits.flatten(0, 1), classes);
    EXPECT_EQ(decisions.size(), offset == 0 ? 0 : 1);
    detail::autocast::close_check(test_context(), {loss});
  }
}

TEST_P(Checks, AWriteThroughAPointerIsNotTakenForHarm) {
  nn::Sequential model = two_layers(0);
  const torch::NoGradGuard no_grad;
  const Tensor y = forward(model, randn({kRows, kWidth})).cpu();
  std::sort(y.data_ptr<float>(), y.data_ptr<float>() + y.numel());
  EXPECT_TRUE(y.argmax(1).ge(kWidth / 2).all().item<bool>());
  EXPECT_TRUE(y.flatten().diff().ge(0).all().item<bool>());
  EXPECT_THAT(moved(), IsEmpty());
}

TEST_P(Checks, EndInALoopThatKeepsItsResults) {
  nn::Sequential model = two_layers(0);
  const torch::NoGradGuard no_grad;
  std::vector<Tensor> results(20);
  for (Tensor& result : results) result = forward(model, randn({kRows, kWidth}));
  EXPECT_FALSE(detail::autocast::is_checking());
}

TEST_P(Checks, SeeThroughRecomputation) {
  nn::Sequential model = two_layers(harmful_offset());
  const Tensor x = randn({kRows, kWidth});
  const Tensor y =
      autocast([&] { return checkpoint([&](const Tensor& in) { return model->forward(in); }, x); });
  backward(torch::mse_loss(y, harmful_offset() + 0.2 * x));
  EXPECT_THAT(moved(), ElementsAre("layer 'head'"));
}

TEST_P(Checks, AResumedOptimizerGoesOnAsTheUnbrokenOne) {
  const auto train = [&](bool resumes) {
    restart_choosing();
    nn::Sequential model = two_layers(harmful_offset());
    auto optimizer = std::make_unique<optim::Adam>(model->parameters());
    std::vector<bool> checked;
    for (int i = 0; i < 6; ++i) {
      if (resumes && i == 3) {
        std::stringstream weights, state;
        save(model, weights);
        save(*optimizer, state);
        restart_choosing();
        model = two_layers(0);
        optimizer = std::make_unique<optim::Adam>(model->parameters());
        load(model, weights);
        std::stringstream for_libtorch(state.str());
        torch::load(*optimizer, for_libtorch);
        load(*optimizer, state);
      }
      torch::manual_seed(i);
      checked.push_back(regress(model, *optimizer, harmful_offset()));
    }
    return std::pair(checked, nn::utils::parameters_to_vector(model->parameters()));
  };
  const auto [unbroken_checks, unbroken] = train(false);
  const auto [resumed_checks, resumed] = train(true);
  EXPECT_EQ(resumed_checks, unbroken_checks);
  EXPECT_TRUE(resumed.equal(unbroken));
  EXPECT_EQ(decisions.size(), 2);
}

TEST_P(Checks, AnEnginesCheckpointHasTheDecisions) {
  if (device().is_cuda())
    GTEST_SKIP() << "an engine knows that the GPU is too large for this model";
  const ScratchFolder folder;
  const Config config = Config::from_json(R"({"optimizer": {"type": "Adam"}, ")" +
                                          precision_name() + R"(": {"enabled": true}})");
  const Tensor x = randn({kRows, kWidth});
  for (const bool resumes : {false, true}) {
    restart_choosing();
    auto engine = initialize(two_layers(harmful_offset()), config);
    if (resumes) engine.load_checkpoint(folder.path);
    EXPECT_EQ(engine.run([&] { return engine.module().forward(x).scalar_type(); }),
              resumes ? torch::kFloat : low());
    engine.backward(torch::mse_loss(engine(x), harmful_offset() + 0.2 * x));
    engine.step();
    engine.save_checkpoint(folder.path);
  }
  EXPECT_THAT(moved(), ElementsAre("layer 'head'"));
}

TEST_P(Checks, ALineSearchSeesNoRounding) {
  nn::Sequential model = two_layers(0);
  optim::LBFGS optimizer(model->parameters(), optim::LBFGSOptions().max_iter(2));
  const Tensor x = randn({kRows, kWidth});
  step(optimizer, [&] {
    optimizer.zero_grad();
    const Tensor y = forward(model, x), loss = torch::mse_loss(y, x);
    EXPECT_TRUE(near(y, model->forward(x), 1e-6));
    backward(loss);
    return loss;
  });
  EXPECT_EQ(type_in_region([&] { return model->forward(x); }), low());
}

TEST(Shadows, LastOnlyWhileTheProgramCanReachTheirTensor) {
  detail::autocast::Shadows shadows;
  const Tensor weight = torch::ones({4, 4}, torch::requires_grad());
  const auto follow = [&](const Tensor& input, const auto& op) {
    const std::vector<Tensor> inputs{input};
    shadows.before_op(inputs, {});
    Tensor result = op(input);
    shadows.set(result, result.detach().clone(), 0);
    shadows.after_op(inputs, {c10::IValue(result)});
    return result;
  };
  Tensor saved_result = follow(weight, [](const Tensor& x) { return x.relu(); });
  Tensor saved_input = follow(saved_result, [](const Tensor& x) { return x + 1; });
  const Tensor last = follow(saved_input, [&](const Tensor& x) { return x.mm(weight); });
  shadows.forget(last);
  Tensor view = saved_input.t();
  saved_result.reset();
  saved_input.reset();
  shadows.before_op({}, {});
  EXPECT_TRUE(shadows.exact(view).defined());
  view.reset();
  shadows.before_op({}, {});
  EXPECT_TRUE(shadows.empty());
}

}  // namespace
}  // namespace mezzo::test
