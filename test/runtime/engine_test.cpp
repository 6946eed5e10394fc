#include <malloc.h>

#include <map>

#include "configured.h"

namespace mezzo::test {
namespace {

using testing::HasSubstr;

constexpr const char* kPlainSgd = R"("optimizer": {"type": "SGD", "params": {"lr": 0.1}})";

/// Its input is everywhere but in a plain tensor, and so is its output.
struct Nested : nn::Module {
  struct Input {
    std::map<std::string, std::vector<Tensor>> named;
    std::tuple<int, Tensor> target;
  };
  struct Output {
    Tensor prediction;
    std::vector<std::optional<Tensor>> more;
    torch::Dtype inner_type = torch::kFloat;
    int flag : 3;
    int array[2];
  };

  Output forward(const Input& input, std::unique_ptr<int> moved, double factor = 1) {
    const Tensor prediction = layer(input.named.at("x")[0]) * factor;
    return {prediction, {prediction}, prediction.scalar_type(), 0, {*moved, 0}};
  }
  Tensor encode(const Tensor& input) { return layer(input); }

  nn::Linear layer = register_module("layer", nn::Linear(4, 1));
};

class EngineUse : public Configured {
 protected:
  void SetUp() override {
    Configured::SetUp();
    // An engine owes nothing to the process's precision.
    if (!IsSkipped()) restart(is_fp16() ? "bf16" : "fp16");
  }

  static torch::Dtype inner_type() { return precision_name() == "fp32" ? torch::kFloat : low(); }

  template <class Engine>
  void train(Engine& engine, int updates) {
    const int64_t parts = engine.gradient_accumulation_steps();
    for (int64_t step = 0; step < updates * parts; ++step) {
      engine.backward(part_loss(engine, step % parts, parts));
      engine.step();
    }
  }
};
MEZZO_TEST_AT_EVERY_PRECISION(EngineUse);

TEST_P(EngineUse, FollowsAPlainLoopWithSgdAtEveryStage) {
  for (const char* stage : {"0", "1", "2", "3"}) {
    original = make();
    model = make();
    optim::SGD reference(original->parameters(), optim::SGDOptions(0.1).momentum(0.9));
    auto engine = initialize(model, config(std::string(R"(
        "optimizer": {"type": "SGD", "params": {"lr": 0.1, "momentum": 0.9}},
        "gradient_accumulation_steps": 2, "gradient_clipping": 0.5,
        "zero_optimization": {"stage": )") +
                                           stage + "}"));
    train(engine, 5);
    for (int update = 0; update < 5; ++update) step_original(reference, 0.5);
    EXPECT_TRUE(moved_alike(limit())) << stage;
    EXPECT_EQ(engine.global_steps(), 5);
  }
}

TEST_P(EngineUse, FollowsAPlainLoopWithAdamWhichDecaysAsAdamW) {
  optim::AdamW reference(original->parameters(), optim::AdamWOptions(0.01).weight_decay(0.5));
  auto engine = initialize(
      model,
      config(R"("optimizer": {"type": "Adam", "params": {"lr": 0.01, "weight_decay": 0.5}})"));
  train(engine, 10);
  for (int update = 0; update < 10; ++update) step_original(reference);
  EXPECT_TRUE(moved_alike(limit()));
}

TEST_P(EngineUse, TheProgramsOptimizerClipAndZeroGradAllWork) {
  optim::SGD reference(original->parameters(), 1), optimizer(model->parameters(), 1);
  Engine engine = initialize(
      model, optimizer, config(std::string(kPlainSgd) + R"(, "gradient_accumulation_steps": 4)"));
  for (int step = 0; step < 8; ++step) {
    optimizer.zero_grad();
    engine.zero_grad();
    EXPECT_EQ(engine.is_gradient_accumulation_boundary(), step % 4 == 3);
    engine.backward(part_loss(engine, step % 4, 4));
    clip_grad_norm_(model->parameters(), 0.05);
    if (engine.step()) step_original(reference, 0.05);
  }
  EXPECT_EQ(&engine.optimizer(), &optimizer);
  EXPECT_TRUE(moved_alike(limit()));
}

TEST_P(EngineUse, TakesAnyArgumentsNarrowsNoneAndEvaluatesBeforeTraining) {
  Nested nested;
  nested.to(device());
  const auto engine = initialize(nested, config(""));
  const Tensor target = full({16, 1}, 1.0001);
  const Nested::Input input{{{"x", {x}}}, {0, target}};
  const torch::InferenceMode evaluation;
  const Nested::Output output = engine(input, std::make_unique<int>(7));
  EXPECT_EQ(output.inner_type, inner_type());
  EXPECT_TRUE(near(output.prediction, nested.layer(x), limit()));
  EXPECT_EQ(output.more[0]->scalar_type(), torch::kFloat);
  EXPECT_EQ(output.array[0], 7);
  EXPECT_TRUE(std::get<1>(input.target).equal(full({16, 1}, 1.0001)));
  EXPECT_EQ(input.named.at("x")[0].scalar_type(), torch::kFloat);
  EXPECT_EQ(engine.run([&] { return nested.encode(x).scalar_type(); }), inner_type());
}

TEST_P(EngineUse, ReportsItsState) {
  auto engine = initialize(model, config(std::string(kPlainSgd) + R"(, "gradient_clipping": 0.01,
      "train_micro_batch_size_per_gpu": 8, "gradient_accumulation_steps": 2,
      "scheduler": {"type": "LRRangeTest", "params": {"lr_range_test_min_lr": 1,
                                                      "lr_range_test_step_size": 1}})"));
  EXPECT_EQ(engine.learning_rate(), 1);
  EXPECT_EQ(engine.loss_scale(), is_fp16() ? 1024 : 1);
  train(engine, 1);
  original_loss().backward();
  const double norm = nn::utils::clip_grad_norm_(original->parameters(), 1e9);
  EXPECT_NEAR(engine.gradient_norm(), norm, limit() * norm);
  EXPECT_EQ(engine.learning_rate(), 2);

  const Tensor before = masters_of(*model);
  for (const double factor : {kInfinity, 1.0}) {
    engine.backward(part_loss(engine, 0, 2) * factor);
    EXPECT_EQ(engine.step().skipped(), factor == 1);
  }
  EXPECT_TRUE(masters_of(*model).equal(before));
  EXPECT_EQ(engine.learning_rate(), 2);
  EXPECT_EQ(engine.skipped_steps(), 1);
  EXPECT_EQ(engine.global_steps(), 2);
  EXPECT_EQ(engine.global_samples(), 32);
  EXPECT_EQ(engine.micro_batch_size(), 8);
}

TEST_P(EngineUse, ASkippedUpdatePutsBackRunningStatistics) {
  nn::BatchNorm1d norm = on_device(nn::BatchNorm1d(4));
  auto engine =
      initialize(norm, config(std::string(kPlainSgd) + R"(, "gradient_accumulation_steps": 2)"));
  for (const double factor : {1.0, 1.0, kInfinity, 1.0}) {
    engine.backward(engine(x + 1).square().sum() * 1e-2 * factor);
    engine.step();
  }
  EXPECT_EQ(norm->num_batches_tracked.item<int64_t>(), 2);
  EXPECT_TRUE(near(norm->running_mean, (x + 1).mean(0) * 0.19, 1e-4));
}

TEST_P(EngineUse, AForcedBoundaryAppliesAPartialGroupAndZeroGradDropsOne) {
  nn::Linear layer = on_device(nn::Linear(nn::LinearOptions(1, 1).bias(false)));
  layer->weight.data().zero_();
  auto engine = initialize(layer, std::make_unique<optim::SGD>(layer->parameters(), 1),
                           config(R"("gradient_accumulation_steps": 4)"));
  engine.backward(layer->weight.sum() * kInfinity);
  engine.step();
  engine.backward(layer->weight.sum());
  engine.zero_grad();
  engine.backward(layer->weight.sum());
  engine.step();
  engine.set_gradient_accumulation_boundary(true);
  EXPECT_EQ(engine.backward(layer->weight.sum() + 4).item<float>(), 1);
  EXPECT_TRUE(engine.step());
  EXPECT_EQ(layer->weight.item<float>(), -0.5);

  engine.set_gradient_accumulation_boundary(std::nullopt);
  engine.backward(layer->weight.sum());
  EXPECT_FALSE(engine.step());
  engine.set_gradient_accumulation_boundary(true);
  EXPECT_TRUE(engine.step()) << "the tail of an epoch is flushed with no further backward";
  EXPECT_EQ(layer->weight.item<float>(), -0.75);
}

TEST_P(EngineUse, ItOwesNothingToAnEarlierOrLaterEngineOnItsOptimizer) {
  optim::SGD reference(original->parameters(), 1), optimizer(model->parameters(), 1);
  const Config source =
      config(R"("gradient_accumulation_steps": 2, "scheduler": {"type": "WarmupLR",
      "params": {"warmup_num_steps": 2, "warmup_type": "linear"}})");
  initialize(model, optimizer, source);
  Engine<nn::Sequential> engine = initialize(model, optimizer, source);
  const auto later = initialize(model, optimizer, config(R"("gradient_accumulation_steps": 9)"));
  for (int step = 0; step < 6; ++step) {
    engine.backward(part_loss(engine, step % 2, 2));
    clip_grad_norm_(model->parameters(), 0.1);
    engine.step();
  }
  reference.param_groups()[0].options().set_lr(0.5);  // After two updates at 0.
  step_original(reference, 0.1);
  EXPECT_TRUE(moved_alike(limit()));
}

TEST_P(EngineUse, ItLeavesGradientsForAnOptimizerOfTheProgramsOwn) {
  optim::SGD reference(original->parameters(), 1);
  optim::SGD first(model[0]->parameters(), 1), rest(model[2]->parameters(), 1);
  auto engine = initialize(model, first, config(""));
  train(engine, 1);
  rest.step();
  step_original(reference);
  EXPECT_TRUE(moved_alike(limit()));
}

TEST_P(EngineUse, LikelyMistakesAreWarnedOf) {
  optim::SGD strangers(original->parameters(), 1);
  EXPECT_THAT(printed_by([&] { initialize(model, strangers, config("")); }),
              HasSubstr("none of the model's"));
  auto engine =
      initialize(model, config(std::string(kPlainSgd) + R"(, "gradient_accumulation_steps": 3)"));
  EXPECT_THAT(printed_by([&] {
                for (int step = 0; step < 3; ++step) engine.backward(engine(x).mean());
              }),
              HasSubstr("3 times with no step"));
  EXPECT_THAT(thrown_by([&] { mezzo::step(engine.optimizer()); }), HasSubstr("Call Engine::step"));
}

TEST_P(EngineUse, TwoEnginesTrainAGanIndependently) {
  const auto critic_of = [] {
    torch::manual_seed(2);
    return on_device(nn::Linear(1, 1));
  };
  nn::Linear critic = critic_of(), true_critic = critic_of();
  optim::SGD true_critics(true_critic->parameters(), 0.1), true_makers(original->parameters(), 0.1);
  auto makers = initialize(model, config(kPlainSgd));
  auto critics = initialize(critic, Config::from_json(std::string("{") + kPlainSgd + R"(,
      "fp16": {"enabled": true, "initial_scale_power": 4}})"));
  const Tensor critics_start = masters_of(*critic);
  for (int step = 0; step < 4; ++step) {
    critics.backward((critics(makers(x)) - critics(y)).mean());
    critics.step();
    makers.backward(-critics(makers(x)).mean());
    makers.step();

    true_critics.zero_grad();
    (true_critic(original->forward(x)) - true_critic(y)).mean().backward();
    true_critics.step();
    true_makers.zero_grad();
    (-true_critic(original->forward(x)).mean()).backward();
    true_makers.step();
  }
  EXPECT_TRUE(moved_alike(limit() + 5e-3));
  EXPECT_TRUE(near(masters_of(*critic) - critics_start, masters_of(*true_critic) - critics_start,
                   limit() + 1e-2));
  EXPECT_EQ(critics.loss_scale(), 16);
  EXPECT_EQ(makers.loss_scale(), is_fp16() ? 1024 : 1);
}

TEST_P(EngineUse, RegionsWorkInsideAndAroundIt) {
  auto engine = initialize(model, config(kPlainSgd));
  const auto type_of_product = [&] { return x.mm(x.t()).scalar_type(); };
  EXPECT_EQ(engine.run([&] { return fp32(type_of_product); }), torch::kFloat);
  EXPECT_EQ(engine.run([&] { return autocast(type_of_product); }), inner_type());

  const AutocastGuard around;
  const Tensor lowered = x.mm(torch::eye(4, device()));
  ASSERT_NE(lowered.scalar_type(), inner_type());
  const Tensor output = engine(lowered);
  EXPECT_EQ(output.scalar_type(), torch::kFloat);
  EXPECT_EQ(type_of_product(), lowered.scalar_type());
  engine.backward(torch::mse_loss(output, y));
  EXPECT_TRUE(engine.step());
}

TEST_P(EngineUse, AModelThatWasHalvedTrainsWithMasters) {
  model->to(torch::kHalf);
  original->to(torch::kHalf);
  original->to(torch::kFloat);
  start = masters_of(*original);
  optim::SGD reference(original->parameters(), 1e-4);
  auto engine =
      initialize(model, config(R"("optimizer": {"type": "SGD", "params": {"lr": 1e-4}})"));
  EXPECT_EQ(model->parameters()[0].scalar_type(), inner_type());
  train(engine, 3);
  for (int update = 0; update < 3; ++update) step_original(reference);
  EXPECT_TRUE(moved_alike(limit() + 5e-3));
}

TEST_P(EngineUse, ATiedParameterIsUpdatedOnce) {
  nn::Linear layer = on_device(nn::Linear(nn::LinearOptions(1, 1).bias(false)));
  layer->weight.data().zero_();
  auto engine = initialize(nn::Sequential(layer, layer), config(kPlainSgd));
  engine.backward(layer->weight.sum());
  engine.step();
  EXPECT_FLOAT_EQ(layer->weight.item<float>(), -0.1);
}

TEST_P(EngineUse, SaysSoIfItEndsInTheMiddleOfAnUpdate) {
  const auto printed_after = [&](int steps) {
    return printed_by([&] {
      auto engine = initialize(
          model, config(std::string(kPlainSgd) + R"(, "gradient_accumulation_steps": 3)"));
      for (int step = 0; step < steps; ++step) {
        engine.backward(torch::mse_loss(engine(x), y));
        engine.step();
      }
    });
  };
  EXPECT_THAT(printed_after(5), HasSubstr("ended after 2 of the 3 micro-batches"));
  EXPECT_THAT(printed_after(6), testing::Not(HasSubstr("micro-batches")));
}

TEST_P(EngineUse, TheProgramFillsInWhatIsAuto) {
  Config source = config(R"("optimizer": {"type": "SGD", "params": {"lr": "auto"}},
      "scheduler": {"type": "WarmupCosineLR", "params": {"total_num_steps": "auto"}})");
  EXPECT_THAT(printed_by([&] { initialize(model, source); }), HasSubstr("there is no decay"));
  source.set("scheduler.params.total_num_steps", 4).set("optimizer.params.lr", 0.25);
  auto engine = initialize(model, source.set("scheduler.params.warmup_num_steps", 2));
  train(engine, 3);
  EXPECT_NEAR(engine.learning_rate(), 0.125, 1e-4);

  source = config(R"("optimizer": {"type": "auto", "params": {"lr": 0.1, "betas": "auto"}})");
  source.set("optimizer.type", "Lion").set("optimizer.params.betas", {0.5, 0.75});
  const auto lion = initialize(model, source.set("optimizer.params.lr", 0.1F));
  EXPECT_EQ(dynamic_cast<mezzo::optim::LionOptions&>(lion.optimizer().defaults()).betas(),
            std::tuple(0.5, 0.75));
}

TEST_P(EngineUse, MisuseIsRefusedWithTheCause) {
  EXPECT_THAT(thrown_by([] { initialize(nn::Linear(nullptr), config("")); }),
              HasSubstr("null model"));
  EXPECT_THAT(thrown_by([] { initialize(nn::Tanh(), config(kPlainSgd)); }),
              HasSubstr("no parameters"));
  EXPECT_THAT(thrown_by([&] { initialize(model, "absent.json"); }), HasSubstr("absent.json"));
  EXPECT_THAT(thrown_by([&] { initialize(model, config("")).step(); }),
              HasSubstr("can only evaluate"));

  auto engine = initialize(model, config(kPlainSgd));
  auto other = initialize(original, config(kPlainSgd));
  EXPECT_THAT(thrown_by([&] { engine.step(); }), HasSubstr("no Engine::backward"));
  EXPECT_THAT(thrown_by([&] { engine.backward(engine(x)); }), HasSubstr("[16, 1]"));
  EXPECT_THAT(thrown_by([&] { engine.backward(x.sum()); }), HasSubstr("no gradient"));
  EXPECT_THAT(thrown_by([&] { engine.backward(other(x).sum()); }), HasSubstr("other engines"));
  EXPECT_THAT(thrown_by([&] { engine.learning_rate(1); }), HasSubstr("no parameter group 1"));
  engine.backward(engine(x).mean());
  EXPECT_THAT(thrown_by([&] { engine.save_checkpoint(folder()); }),
              HasSubstr("between backward and step"));
}

class LongRun : public Configured {};
MEZZO_TEST_UNDER_FP16(LongRun);

TEST_P(LongRun, MemoryIsFlatOverTenThousandSteps) {
  const nn::Sequential network = on_device(nn::Sequential(nn::Linear(4, 1), nn::BatchNorm1d(1)));
  auto engine = initialize(network, config(R"("optimizer": {"type": "Adam"}, "gradient_clipping": 1,
      "gradient_accumulation_steps": 2, "scheduler": {"type": "WarmupLR"},
      "csv_monitor": {"enabled": true, "output_path": ")" +
                                           folder() + "\"}"));
  const auto bytes_after = [&](int steps) {
    for (int step = 0; step < steps; ++step) {
      // An input that has a gradient is a new leaf each time.
      const Tensor input = x.clone().requires_grad_();
      const Tensor output = engine.run([&] { return checkpoint(network, input); });
      engine.backward(torch::mse_loss(output, y) * (step == 500 ? kInfinity : 1));
      engine.step();
    }
    return static_cast<double>(mallinfo2().uordblks);
  };
  const double settled = bytes_after(1000);
  // Sweeps of the tables that are keyed by tensor make it swing. 16 bytes a step would exceed this.
  EXPECT_LT(bytes_after(10000) - settled, 150e3);
}

}  // namespace
}  // namespace mezzo::test
