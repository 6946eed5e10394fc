// Two engines share nothing, and a fresh context remembers nothing.
#include <sstream>

#include "choosing.h"
#include "scratch_folder.h"

namespace mezzo::test {
namespace {

using testing::ElementsAre;

class Contexts : public Choosing {
 protected:
  using SequentialEngine = Engine<nn::SequentialImpl>;

  /// Every model has the same names and shapes.
  static SequentialEngine engine_with(double offset) {
    const std::string type = is_fp16() ? R"("fp16": {"enabled": true, "initial_scale_power": 10})"
                                       : R"("bf16": {"enabled": true})";
    return initialize(two_layers(offset), Config::from_json("{" + type + R"(,
        "optimizer": {"type": "SGD", "params": {"lr": 0.01}}})"));
  }

  static void train(SequentialEngine& engine, double offset) {
    for (int i = 0; i < 3; ++i) {
      const Tensor x = randn({kRows, kWidth});
      engine.backward(torch::mse_loss(engine.forward(x), offset + 0.2 * x));
      engine.step();
    }
  }

  static torch::Dtype type_of_head(const SequentialEngine& engine) {
    const auto type = [&] {
      return engine.run([&] {
        return engine.module().at<nn::LinearImpl>(2).forward(randn({kRows, kWidth})).scalar_type();
      });
    };
    // An idle region would give fp32 at its first large product.
    type();
    return type();
  }
};
// An engine measures a GPU itself, and would find these layers too small.
MEZZO_TEST_ON(Contexts, "cpu_fp16", "cpu_bf16");

TEST_P(Contexts, OneEnginesCheckpointLeavesAnothersDecisionsAlone) {
  const ScratchFolder folder;
  SequentialEngine harmed = engine_with(harmful_offset()), sound = engine_with(0);
  train(harmed, harmful_offset());
  train(sound, 0);
  ASSERT_THAT(moved(), ElementsAre("layer 'head'"));
  for (SequentialEngine* engine : {&harmed, &sound}) {
    engine->save_checkpoint(folder.path.string());
    engine->load_checkpoint(folder.path.string());
    EXPECT_EQ(type_of_head(harmed), torch::kFloat);
    EXPECT_EQ(type_of_head(sound), low());
  }
}

TEST_P(Contexts, AnEngineSavesWhatWasDecidedInARegionOutsideIt) {
  const ScratchFolder folder;
  SequentialEngine first = engine_with(harmful_offset());
  const Tensor x = randn({kRows, kWidth});
  const Tensor y = autocast([&] { return first.module().forward(x); });
  first.backward(torch::mse_loss(y, harmful_offset() + 0.2 * x));
  first.step();
  first.save_checkpoint(folder.path.string());
  std::stringstream file;
  save(first.optimizer(), file);

  SequentialEngine resumed = engine_with(0), loaded = engine_with(0);
  resumed.load_checkpoint(folder.path.string());
  EXPECT_EQ(type_of_head(resumed), torch::kFloat);
  EXPECT_EQ(type_of_head(loaded), low());
  load(loaded.optimizer(), file);
  EXPECT_EQ(type_of_head(loaded), torch::kFloat);
}

TEST_P(Contexts, DecisionsThatWereLoadedBeforeAnEngineWasMadeHoldInIt) {
  std::stringstream file;
  SequentialEngine first = engine_with(harmful_offset());
  train(first, harmful_offset());
  save(first.optimizer(), file);
  optim::SGD optimizer(two_layers(0)->parameters(), 0.01);
  load(optimizer, file);
  EXPECT_EQ(type_of_head(engine_with(0)), torch::kFloat);
}

TEST_P(Contexts, AnEngineSavesTheDecisionsOfAFrozenModelBesideIt) {
  const ScratchFolder folder;
  const auto type_of_teachers_head = [](nn::Sequential& teacher) {
    return type_in_region([&] { return teacher->forward(randn({kRows, kWidth})); });
  };
  {
    SequentialEngine student = engine_with(0);
    nn::Sequential teacher = two_layers(harmful_offset());
    const torch::NoGradGuard no_grad;
    autocast([&] { return teacher->forward(randn({kRows, kWidth})); });
    EXPECT_EQ(type_of_teachers_head(teacher), torch::kFloat);
    student.save_checkpoint(folder.path.string());
  }
  restart_choosing();
  SequentialEngine student = engine_with(0);
  student.load_checkpoint(folder.path.string());
  nn::Sequential teacher = two_layers(0);
  const torch::NoGradGuard no_grad;
  EXPECT_EQ(type_of_teachers_head(teacher), torch::kFloat);
}

TEST_P(Contexts, ASkippedStepStaysWithItsEngine) {
  SequentialEngine failing = engine_with(0), sound = engine_with(0);
  failing.backward(failing.forward(randn({kRows, kWidth})).mean() * NAN);
  EXPECT_TRUE(failing.step().skipped());
  train(sound, 0);
  EXPECT_EQ(failing.skipped_steps(), 1);
  EXPECT_EQ(sound.skipped_steps(), 0);
  EXPECT_EQ(skipped_steps(), 0);
}

TEST_P(Contexts, AnEngineThatHasGoneLeavesNoGradientSum) {
  const nn::Linear layer(2, 2);
  {
    auto engine = initialize(layer, Config::from_json(R"({"gradient_accumulation_steps": 2,
        "optimizer": {"type": "SGD"}})"));
    engine.backward(engine.forward(randn({2, 2})).sum());
    engine.step();
    EXPECT_TRUE(test_context().params.of(layer->weight).training.front().sum.total);
  }
  EXPECT_TRUE(test_context().params.of(layer->weight).training.empty());
}

TEST_P(Contexts, AFreshOneRemembersNothing) {
  nn::Sequential model = two_layers(0);
  const std::weak_ptr<detail::env::Context> old = test_context().weak_from_this();
  optim::SGD optimizer(model->parameters(), 0.01);
  backward(autocast([&] { return model->forward(randn({kRows, kWidth})); }).mean() * NAN);
  EXPECT_TRUE(step(optimizer).skipped());
  restart_choosing();
  EXPECT_TRUE(old.expired());
  EXPECT_EQ(skipped_steps(), 0);
  EXPECT_EQ(test_context().params.name_of(model->parameters().front()), "");
}

}  // namespace
}  // namespace mezzo::test
