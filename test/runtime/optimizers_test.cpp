#include <algorithm>
#include <cmath>
#include <sstream>

#include "amp/fused_update.h"
#include "env/device_value.h"
#include "fixture.h"
#include "mezzo/optim.h"
#include "optim/from_config.h"
#include "optim/parameters.h"
#include "torch_versions.h"

namespace mezzo::test {
namespace {

using config::OptimizerType;
using mezzo::optim::Lamb;
using mezzo::optim::LambOptions;
using mezzo::optim::Lion;
using mezzo::optim::LionOptions;

/// Each rule from its definition, for one parameter, in double precision.
class TextbookOptimizer {
 public:
  TextbookOptimizer(const config::Optimizer& wanted, const Tensor& start)
      : c_(wanted), p_(start.detach().to(torch::kDouble)) {
    m_ = v_ = v_max_ = torch::zeros_like(p_);
    if (c_.type == OptimizerType::adagrad) v_ = v_ + c_.initial_accumulator;
  }

  Tensor weights() const { return p_.to(torch::kFloat); }

  void step(const Tensor& gradient) {
    ++t_;
    p_ = p_ - c_.rate * direction(gradient.to(torch::kDouble));
  }

 private:
  Tensor direction(const Tensor& g) {
    const Tensor decay = c_.weight_decay * p_;
    if (c_.type == OptimizerType::adam) return adam(g + decay);
    if (c_.type == OptimizerType::adamw) return adam(g) + decay;
    if (c_.type == OptimizerType::sgd) return sgd(g + decay);
    if (c_.type == OptimizerType::adagrad) return adagrad(g + decay);
    return c_.type == OptimizerType::lion ? lion(g) + decay : lamb(g, decay);
  }

  double bias(int moment) const {
    return c_.bias_correction ? 1 - std::pow(c_.betas[moment], t_) : 1;
  }

  void update_moments(const Tensor& g) {
    m_ = c_.betas[0] * m_ + (1 - c_.betas[0]) * g;
    v_ = c_.betas[1] * v_ + (1 - c_.betas[1]) * g * g;
  }

  Tensor adam(const Tensor& g) {
    update_moments(g);
    v_max_ = torch::maximum(v_max_, v_);
    return m_ / bias(0) / (((c_.amsgrad ? v_max_ : v_) / bias(1)).sqrt() + c_.epsilon);
  }

  Tensor sgd(const Tensor& g) {
    if (c_.momentum == 0) return g;
    m_ = t_ == 1 ? g : c_.momentum * m_ + (1 - c_.dampening) * g;
    return c_.nesterov ? g + c_.momentum * m_ : m_;
  }

  Tensor adagrad(const Tensor& g) {
    v_ = v_ + g * g;
    return g / (v_.sqrt() + c_.epsilon) / (1 + (t_ - 1) * c_.rate_decay);
  }

  Tensor lion(const Tensor& g) {
    const Tensor mix = c_.betas[0] * m_ + (1 - c_.betas[0]) * g;
    m_ = c_.betas[1] * m_ + (1 - c_.betas[1]) * g;
    return mix.sign();
  }

  Tensor lamb(const Tensor& g, const Tensor& decay) {
    update_moments(g);
    const Tensor u =
        m_ / (c_.epsilon_inside_sqrt ? (v_ + c_.epsilon).sqrt() : v_.sqrt() + c_.epsilon) + decay;
    const auto p_norm = p_.norm().item<double>(), u_norm = u.norm().item<double>();
    const double ratio = p_norm == 0 || u_norm == 0
                             ? 1
                             : std::clamp(p_norm / u_norm, c_.min_coefficient, c_.max_coefficient);
    return std::sqrt(bias(1)) / bias(0) * ratio * u;
  }

  config::Optimizer c_;
  Tensor p_, m_, v_, v_max_;
  double t_ = 0;
};

/// Every type with the config's defaults, and twice with values that each matter far beyond the
/// tolerance.
std::vector<config::Optimizer> optimizer_configs() {
  std::vector<config::Optimizer> all;
  for (const OptimizerType type :
       {OptimizerType::adam, OptimizerType::adamw, OptimizerType::sgd, OptimizerType::adagrad,
        OptimizerType::lion, OptimizerType::lamb}) {
    config::Optimizer wanted;
    wanted.type = type;
    wanted.rate = 0.1;
    all.push_back(wanted);

    wanted.weight_decay = 0.2;
    wanted.betas = {0.6, 0.7};
    wanted.epsilon = 0.05;
    wanted.amsgrad = true;
    wanted.momentum = 0.8;
    wanted.dampening = 0.3;
    wanted.rate_decay = 0.4;
    wanted.initial_accumulator = 0.7;
    wanted.min_coefficient = 0.5;
    wanted.max_coefficient = 3;
    all.push_back(wanted);

    wanted.bias_correction = false;
    wanted.epsilon_inside_sqrt = true;
    wanted.dampening = 0;
    wanted.nesterov = true;
    all.push_back(wanted);
  }
  return all;
}

class Optimizers : public OnDevice {
 protected:
  using TakeStep = std::function<void(optim::Optimizer&)>;

  /// For Lamb, the ratio is within its bounds, above, below, and undefined.
  static Parameters new_parameters() {
    Parameters all = {randn({5, 7}), 30 * randn({3}), 0.001 * randn({40}), full({20}, 0)};
    for (Tensor& one : all) one.requires_grad_();
    return all;
  }

  static Tensor fp32_values(const Tensor& weight) {
    return weight.scalar_type() == torch::kFloat ? weight.detach()
                                                 : test_context().masters.read(weight);
  }

  static void plain(optim::Optimizer& optimizer) { optimizer.step(); }

  static void gated(optim::Optimizer& optimizer, bool skipped) {
    detail::env::DeviceSummary summary(kernels::GradientSummary{1, 1, skipped ? 0 : -1, 0});
    const torch::Device home = optimizer.param_groups()[0].params()[0].device();
    summary.move_to(home);
    const auto outcome = std::make_shared<OutcomeInFlight>(summary);
    size_t with_gradients = 0;
    for (const Tensor& each : detail::optim::parameters_of(optimizer))
      with_gradients += each.grad().defined() ? 1 : 0;

    EXPECT_EQ(detail::amp::update_on_kernels(test_context(), optimizer, summary,
                                             detail::amp::Clipping::none, outcome)
                  .size(),
              with_gradients);
  }

  static void fused(optim::Optimizer& optimizer) { gated(optimizer, /*skipped=*/false); }

  /// A new optimizer that has read `from`'s file, and has no other way to know its options.
  static auto reloaded(const optim::Optimizer& from, const config::Optimizer& wanted) {
    std::stringstream file;
    torch::save(from, file);
    config::Optimizer bare;
    bare.type = wanted.type;
    // For Adam this chooses the class.
    if (wanted.type != OptimizerType::lamb) bare.bias_correction = wanted.bias_correction;
    auto optimizer = detail::optim::make_optimizer(kLoadRestoresOptions ? bare : wanted,
                                                   from.param_groups()[0].params());
    torch::load(*optimizer, file);
    return optimizer;
  }

  enum class Twist { none, lowered_weights, reload_midway };

  static void expect_textbook(const TakeStep& take_step, Twist twist = Twist::none) {
    int index = 0;
    for (const config::Optimizer& wanted : optimizer_configs()) {
      SCOPED_TRACE("config " + std::to_string(index++));
      Parameters weights = new_parameters();
      std::vector<TextbookOptimizer> textbooks;
      for (const Tensor& weight : weights) textbooks.emplace_back(wanted, weight);
      // The last stays fp32, as a norm layer's does.
      if (twist == Twist::lowered_weights) {
        test_context().masters.lower({weights.begin(), weights.end() - 1}, low());
      }
      auto optimizer = detail::optim::make_optimizer(wanted, weights);
      for (int round = 0; round < 6; ++round) {
        if (round == 3 && twist == Twist::reload_midway) optimizer = reloaded(*optimizer, wanted);
        optimizer->zero_grad();
        for (size_t i = 0; i < weights.size(); ++i) {
          // A parameter that has no gradient stands still, and so does its count.
          if (i == 1 && round % 3 == 0) continue;
          Tensor gradient = randn(weights[i].sizes()) / (1 + round);
          if (i == 0) gradient[0].zero_();
          weights[i].mutable_grad() = gradient.clone();
          textbooks[i].step(gradient);
        }
        take_step(*optimizer);
      }
      for (size_t i = 0; i < weights.size(); ++i) {
        const Tensor held = weights[i].detach().clone();
        EXPECT_TRUE(near(fp32_values(weights[i]), textbooks[i].weights(), 1e-5)) << "tensor " << i;
        EXPECT_TRUE(held.equal(fp32_values(weights[i]).to(held.scalar_type())));
      }
    }
  }
};
MEZZO_TEST_EVERYWHERE(Optimizers);

TEST_P(Optimizers, OwnStepsFollowTheTextbook) { expect_textbook(plain); }
TEST_P(Optimizers, FusedStepsFollowTheTextbook) { expect_textbook(fused); }
TEST_P(Optimizers, FusedStepsUpdateMasters) { expect_textbook(fused, Twist::lowered_weights); }

TEST_P(Optimizers, OwnAndFusedStepsShareTheirState) {
  int calls = 0;
  expect_textbook([&](optim::Optimizer& optimizer) {
    if (++calls % 5 < 2) return plain(optimizer);
    fused(optimizer);
  });
}

TEST_P(Optimizers, SkippedStepsLeaveNoTraceEvenInAFile) {
  expect_textbook(
      [](optim::Optimizer& optimizer) {
        for (const bool skipped : {true, false, true}) gated(optimizer, skipped);
      },
      Twist::reload_midway);
}

TEST_P(Optimizers, OwnStepsResumeFromAFile) { expect_textbook(plain, Twist::reload_midway); }

TEST_P(Optimizers, ASkippedFirstStepMakesNoState) {
  for (const config::Optimizer& wanted : optimizer_configs()) {
    Tensor weight = parameter({3});
    weight.mutable_grad() = full({3}, INFINITY);
    const Tensor before = weight.detach().clone();
    const auto optimizer = detail::optim::make_optimizer(wanted, {weight});
    const size_t states = optimizer->state().size();
    gated(*optimizer, /*skipped=*/true);
    EXPECT_EQ(optimizer->state().size(), states);
    EXPECT_TRUE(weight.equal(before));
  }
}

TEST_P(Optimizers, AdagradBuiltOn16BitWeightsStartsFromTheExactAccumulator) {
  Tensor weight = full({2}, 1).requires_grad_();
  test_context().masters.lower({weight}, low());
  optim::Adagrad adagrad({weight}, optim::AdagradOptions(1).initial_accumulator_value(0.7));
  weight.mutable_grad() = full({2}, 1);
  fused(adagrad);
  EXPECT_TRUE(near(fp32_values(weight), full({2}, 1 - 1 / std::sqrt(1.7)), 1e-6));
}

TEST_P(Optimizers, FusedRmsPropLeavesWhatLibTorchsLeaves) {
  for (const double momentum : {0.0, 0.5}) {
    for (const bool centered : {false, true}) {
      const auto options = optim::RMSpropOptions(0.1).momentum(momentum).centered(centered);
      Tensor ours = parameter({37}), theirs = ours.detach().clone().requires_grad_();
      optim::RMSprop our_optimizer({ours}, options), their_optimizer({theirs}, options);
      const int64_t our_version = ours._version(), their_version = theirs._version();
      for (int round = 0; round < 3; ++round) {
        ours.mutable_grad() = theirs.mutable_grad() = randn({37});
        fused(our_optimizer);
        plain(their_optimizer);
      }
      EXPECT_TRUE(near(ours, theirs, 1e-5));
      EXPECT_EQ(ours._version() - our_version, theirs._version() - their_version);
      using State = optim::RMSpropParamState;
      const auto& actual = dynamic_cast<State&>(*our_optimizer.state().begin()->second);
      const auto& expected = dynamic_cast<State&>(*their_optimizer.state().begin()->second);
      EXPECT_EQ(actual.step(), expected.step());
      for (const auto& [got, wanted] :
           {std::pair(actual.square_avg(), expected.square_avg()),
            std::pair(actual.momentum_buffer(), expected.momentum_buffer()),
            std::pair(actual.grad_avg(), expected.grad_avg())}) {
        ASSERT_EQ(got.defined(), wanted.defined());
        EXPECT_TRUE(!got.defined() || near(got, wanted, 1e-5));
      }
    }
  }
}

TEST_P(Optimizers, SparseGradientsFallBackToTheOwnStep) {
  for (const config::Optimizer& wanted : optimizer_configs()) {
    if (wanted.type != OptimizerType::lion && wanted.type != OptimizerType::lamb) continue;
    const Tensor table = parameter({4, 3});
    TextbookOptimizer textbook(wanted, table);
    const auto optimizer = detail::optim::make_optimizer(wanted, {table});
    const Tensor rows = torch::tensor({1, 3}).to(device());
    backward(torch::embedding(table, rows, -1, false, /*sparse=*/true).sum());
    ASSERT_TRUE(table.grad().is_sparse());
    textbook.step(table.grad().to_dense());
    step(*optimizer);
    EXPECT_TRUE(near(table, textbook.weights(), 1e-5));
  }
}

// DeepSpeed's defect: without a GPU it decouples the decay whatever the file says, and gives 0.95.
TEST_P(Optimizers, AdamWithoutAdamWModeAddsTheDecayToTheGradient) {
  config::Optimizer wanted;
  wanted.rate = 0.1;
  wanted.weight_decay = 0.5;
  for (const auto& [type, expected] :
       {std::pair(OptimizerType::adam, 0.9), std::pair(OptimizerType::adamw, 0.95)}) {
    wanted.type = type;
    Tensor weight = full({1}, 1).requires_grad_();
    weight.mutable_grad() = full({1}, 0);
    fused(*detail::optim::make_optimizer(wanted, {weight}));
    EXPECT_NEAR(weight.item<double>(), expected, 1e-6);
  }
}

TEST_P(Optimizers, LionPassesNanOn) {
  for (const TakeStep& take_step : {TakeStep(plain), TakeStep(fused)}) {
    Tensor weight = parameter({1});
    weight.mutable_grad() = full({1}, NAN);
    Lion lion({weight});
    take_step(lion);
    EXPECT_TRUE(weight.isnan().item<bool>());
  }
}

TEST(OptimizerSetup, ATiedParameterIsListedOnce) {
  const Tensor tied = torch::ones({1}).requires_grad_(), other = torch::ones({1}).requires_grad_();
  const Parameters listed = {tied, other, tied};
  EXPECT_EQ(detail::optim::make_optimizer({}, listed)->param_groups()[0].params().size(), 2U);
  EXPECT_EQ(Lion(listed).param_groups()[0].params().size(), 2U);
  EXPECT_EQ(Lamb(listed).param_groups()[0].params().size(), 2U);
}

TEST(OptimizerSetup, GroupsHaveTheirOwnOptionsAndAClosureIsCalled) {
  const Tensor slow = torch::ones({1}).requires_grad_(), fast = torch::ones({1}).requires_grad_();
  Lion lion({optim::OptimizerParamGroup({slow}),
             optim::OptimizerParamGroup({fast}, std::make_unique<LionOptions>(0.5))},
            0.25);
  const torch::NoGradGuard no_gradients;
  const Tensor loss = lion.step([&] {
    Tensor sum = (slow + fast).sum();
    sum.backward();
    return sum;
  });
  EXPECT_EQ(loss.item<float>(), 2);
  EXPECT_EQ(slow.item<float>(), 0.75);
  EXPECT_EQ(fast.item<float>(), 0.5);
  lion.add_param_group({{torch::ones({1})}, std::make_unique<LionOptions>(0.125)});
  EXPECT_EQ(lion.param_groups().back().options().get_lr(), 0.125);
}

TEST(OptimizerSetup, RatesAndBetasCanBeScheduled) {
  for (const config::Optimizer& wanted : optimizer_configs()) {
    const auto optimizer = detail::optim::make_optimizer(wanted, {torch::ones({1})});
    optim::OptimizerOptions& options = optimizer->param_groups()[0].options();
    options.set_lr(0.5);
    EXPECT_EQ(options.get_lr(), 0.5);
    EXPECT_EQ(detail::optim::set_betas(options, 0.1, 0.2),
              wanted.type != OptimizerType::sgd && wanted.type != OptimizerType::adagrad);
  }
  LambOptions options;
  detail::optim::set_betas(options, 0.5, std::nullopt);
  EXPECT_EQ(options.betas(), std::tuple(0.5, 0.999));
  detail::optim::set_betas(options, std::nullopt, 0.25);
  EXPECT_EQ(options.betas(), std::tuple(0.5, 0.25));
}

TEST(OptimizerSetup, WhatCannotWorkIsRefusedByName) {
  const Parameters weights = {torch::ones({1})};
  EXPECT_EQ(thrown_by([&] { return Lion(weights, -1); }),
            "mezzo: Lion: lr is -1, and must be at least 0.");
  EXPECT_THAT(thrown_by([&] { return Lion(weights, LionOptions().betas({0.9, 1})); }),
              testing::HasSubstr("a beta is 1"));
  EXPECT_THAT(thrown_by([&] { return Lamb(weights, LambOptions().eps(NAN)); }),
              testing::HasSubstr("Lamb: eps is nan"));
  EXPECT_THAT(thrown_by([&] { return Lamb(weights, LambOptions().min_coeff(2).max_coeff(1)); }),
              testing::HasSubstr("max_coeff is 1, and must be at least 2"));
  const optim::OptimizerParamGroup foreign(weights, std::make_unique<LionOptions>());
  EXPECT_THAT(thrown_by([&] { return Lamb({foreign}); }),
              testing::HasSubstr("another optimizer's"));

  Tensor complex = torch::ones({1}, torch::kComplexFloat);
  complex.mutable_grad() = complex.clone();
  EXPECT_THAT(thrown_by([&] { Lamb({complex}).step(); }), testing::HasSubstr("is complex"));
}

}  // namespace
}  // namespace mezzo::test
