#include <limits>

#include "store_fixture.h"
#include "torch_versions.h"

namespace mezzo::test::store {
namespace {

struct AwkwardNet : nn::Module {
  AwkwardNet() {
    head->weight.set_data(embedding->weight);
    register_parameter("tied_again", gain);
    register_parameter("absent", Tensor(), false);
    register_parameter("frozen", torch::randn(2), false);
    register_parameter("unused", torch::randn(2));
    register_parameter("empty", torch::randn({0, 3}));
  }

  Tensor forward(const Tensor& tokens) {
    const Tensor hidden = norm(torch::dropout(embedding(tokens), 0.25, true).matmul(transposed));
    return head(hidden * gain);
  }

  nn::Embedding embedding = register_module("embedding", nn::Embedding(6, 4));
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(4));
  nn::Linear head = register_module("head", nn::Linear(nn::LinearOptions(4, 6).bias(false)));
  Tensor gain = register_parameter("gain", torch::rand({}));
  Tensor transposed = register_parameter("transposed", torch::randn({4, 4}).t());
};

/// Trains through the runtime, with a second group for a parameter that is not in the model.
struct AwkwardJob : Job {
  AwkwardJob(const MakeOptimizer& make, torch::Device device, bool lowers)
      : Job{std::make_shared<AwkwardNet>()},
        temperature(torch::rand({}).to(device).requires_grad_()) {
    if (!device.is_cpu()) model->to(device);
    optimizer = make(model->parameters());
    auto other = make({temperature});
    optimizer->add_param_group(other->param_groups()[0]);
    optimizer->param_groups()[1].options().set_lr(other->defaults().get_lr() / 2);
    for (auto& slot : other->state()) optimizer->state()[slot.first] = std::move(slot.second);
    if (lowers) mezzo::lower_weights(model);
  }

  void train(int steps) {
    for (int i = 0; i < steps; ++i) {
      const Tensor tokens = torch::randint(6, {8}).to(temperature.device());
      const Tensor logits =
          mezzo::autocast([&] { return model->as<AwkwardNet>()->forward(tokens); });
      optimizer->zero_grad();
      mezzo::backward(torch::cross_entropy_loss(logits * temperature, tokens));
      mezzo::step(*optimizer);
    }
  }

  Tensor temperature;
};

class StoreResume : public OnDevice {
 protected:
  const ScratchFolder scratch;
};
MEZZO_TEST_EVERYWHERE(StoreResume);

TEST_P(StoreResume, GoesOnAsIfNeverStopped) {
  for (const auto& [kind, make] : tuned_optimizers()) {
    for (const bool lowers : {false, true}) {
      SCOPED_TRACE(kind + (lowers ? " with 16-bit weights" : ""));
      restart(precision_name(), kernels::LossScalePolicy::fixed(16));
      AwkwardJob first(make, device(), lowers);
      first.train(2);
      first.save(scratch.path);
      const std::string saved = first.weight_bits();
      first.train(2);
      ASSERT_TRUE(first.weight_bits() != saved);

      AwkwardJob second(default_optimizers().at(kind), device(), lowers);
      second.train(1);
      second.load(scratch.path);
      EXPECT_TRUE(second.weight_bits() == saved);
      EXPECT_FALSE(second.temperature.grad().defined());
      EXPECT_FALSE(second.model->as<AwkwardNet>()->gain.grad().defined());
      second.train(2);
      if (device().is_cpu()) {
        EXPECT_TRUE(second.weight_bits() == first.weight_bits());
        EXPECT_EQ(bits_of(second.temperature), bits_of(first.temperature));
      } else {
        EXPECT_TRUE(near(mezzo::weight(second.model->as<AwkwardNet>()->transposed),
                         mezzo::weight(first.model->as<AwkwardNet>()->transposed), 1e-3));
      }
    }
  }
}

TEST_P(StoreResume, MovesBetweenDevicesPrecisionsAndMemoryFormats) {
  const auto make = maker<optim::Adam>(optim::AdamOptions());
  const Tensor values = randn({2, 3, 2, 2});
  Job lowered{module_with({{"w", values.contiguous(torch::MemoryFormat::ChannelsLast)}})};
  Job plain{module_with({{"w", torch::randn({2, 3, 2, 2})}})};
  mezzo::lower_weights(lowered.model);
  const Tensor weight = lowered.model->parameters()[0];
  const float* watched = mezzo::weight(weight).data_ptr<float>();
  lowered.optimizer = make({weight});
  plain.optimizer = make(plain.model->parameters());
  plain.step();
  plain.session.pending_steps = 1;
  plain.session.pending_gradients = {torch::randn({2, 3, 2, 2})};

  plain.save(scratch.path);
  lowered.load(scratch.path);
  EXPECT_TRUE(lowered.weight_bits() == plain.weight_bits());
  EXPECT_EQ(bits_of(weight), bits_of(plain.model->parameters()[0].to(low())));
  EXPECT_EQ(mezzo::weight(weight).data_ptr<float>(), watched);
  const auto& state = dynamic_cast<optim::AdamParamState&>(
      *lowered.optimizer->state().at(weight.unsafeGetTensorImpl()));
  for (const Tensor& tensor : {state.exp_avg(), lowered.session.pending_gradients.at(0)}) {
    EXPECT_EQ(tensor.strides(), weight.strides());
    EXPECT_EQ(tensor.device(), weight.device());
    EXPECT_EQ(tensor.scalar_type(), torch::kFloat);
  }

  const std::string before = plain.weight_bits() + plain.optimizer_bits() + plain.session_bits();
  lowered.save(scratch.path);
  plain.step();
  plain.load(scratch.path);
  EXPECT_TRUE(plain.weight_bits() + plain.optimizer_bits() + plain.session_bits() == before);
}

TEST_P(StoreResume, RandomNumbersGoOn) {
  Job job{module_with({{"w", randn({1})}})};
  job.optimizer = std::make_unique<optim::SGD>(job.model->parameters(), optim::SGDOptions(0.1));
  const auto draw = [] { return bits_of(torch::randn(3)) + bits_of(torch::randn(3, device())); };
  job.save(scratch.path);
  const std::string expected = draw();
  job.load(scratch.path);
  EXPECT_EQ(draw(), expected);
}

TEST_P(StoreResume, SkippedStepGoesBackToTheLoadedStatistics) {
  const auto make = maker<optim::SGD>(optim::SGDOptions(0.1));
  restart(precision_name(), kernels::LossScalePolicy::fixed(16));
  AwkwardJob job(make, device(), /*lowers=*/true);
  job.save(scratch.path);
  const std::string saved = job.weight_bits();
  job.train(2);
  job.load(scratch.path);
  job.temperature.data().fill_(std::numeric_limits<float>::infinity());
  job.train(1);
  EXPECT_TRUE(job.weight_bits() == saved);
}

TEST_P(StoreResume, ExportsTheMasters) {
  AwkwardJob job(maker<optim::SGD>(optim::SGDOptions(0.1)), device(), /*lowers=*/true);
  job.train(1);
  detail::checkpoint::export_weights(test_context(), *job.model, scratch.path / "new" / "model.pt");
  Job plain{std::make_shared<AwkwardNet>()};
  torch::load(plain.model, (scratch.path / "new" / "model.pt").string());
  EXPECT_TRUE(plain.weight_bits() == job.weight_bits());

  detail::checkpoint::export_weights(test_context(), *job.model,
                                     scratch.path / "lowered.safetensors");
  detail::checkpoint::export_weights(test_context(), *plain.model,
                                     scratch.path / "plain.safetensors");
  const std::string file = read_file(scratch.path / "lowered.safetensors");
  EXPECT_TRUE(file == read_file(scratch.path / "plain.safetensors"));
  const Tensor master = mezzo::weight(job.model->as<AwkwardNet>()->transposed).cpu().contiguous();
  EXPECT_THAT(file, AllOf(HasSubstr("\"head.weight\""), HasSubstr("\"embedding.weight\""),
                          HasSubstr(std::string(static_cast<char*>(master.data_ptr()), 64))));
}

using StoreContents = InScratchFolder;

TEST_F(StoreContents, BuffersOfEveryTypeAndLayout) {
  const auto build = [](int seed) {
    torch::manual_seed(seed);
    std::map<std::string, Tensor> buffers{
        {"coo", torch::randn({3, 3}).relu().to_sparse()},
        {"csr", torch::randn({3, 3}).relu().to_sparse_csr()},
        {"expanded", torch::randn({1, 3}).expand({4, 3})},
        {"strided", torch::randn(8).slice(0, 1, 8, 2)},
        {"conjugate", torch::randn(2, torch::kComplexDouble).conj()},
        {"odd/#%\xff name", torch::randn(1)},
        {"undefined", Tensor()}};
    for (const auto type :
         {c10::kBool, c10::kByte, c10::kChar, c10::kShort, c10::kUInt16, c10::kInt, c10::kUInt64,
          c10::kLong, c10::kFloat8_e4m3fn, c10::kFloat8_e5m2, c10::kHalf, c10::kBFloat16,
          c10::kDouble, c10::kComplexFloat, c10::kComplexDouble}) {
      buffers[c10::toString(type)] = torch::randn(7).relu().mul(20).to(type);
    }
    {
      const c10::InferenceMode inference;
      buffers["inference"] = torch::randn(2);
    }
    return Job{module_with({{"double", torch::randn(2, torch::kDouble)}}, buffers)};
  };
  const Job saved = build(1);
  Job loaded = build(2);
  saved.save(folder);
  loaded.load(folder);
  for (const auto& item : saved.model->named_buffers()) {
    EXPECT_EQ(bits_of(loaded.model->named_buffers()[item.key()]), bits_of(*item)) << item.key();
  }
  EXPECT_TRUE(loaded.weight_bits() == saved.weight_bits());
}

TEST_F(StoreContents, TiedWeightsAreStoredOnce) {
  const Tensor shared = torch::randn(10000);
  const fs::path path = Job{module_with({{"a", shared}, {"b", shared}})}.save(folder);
  size_t bytes = 0;
  for (const auto& file : tree_of(path)) bytes += file.second.size();
  EXPECT_LT(bytes, 2 * shared.nbytes());
  Job untied{module_with({{"a", torch::zeros(10000)}, {"b", torch::zeros(10000)}})};
  untied.load(folder);
  EXPECT_TRUE(untied.model->parameters()[1].equal(shared));
}

TEST_F(StoreContents, StateFollowsNamesAndNotPositions) {
  const Job saved = small_job(1);
  saved.save(folder);
  Job reversed = small_job(2, [](const Parameters& all) {
    return std::make_unique<optim::Adam>(Parameters(all.rbegin(), all.rend()));
  });
  reversed.load(folder);
  EXPECT_EQ(bits_of(reversed.session.pending_gradients.at(0)),
            bits_of(saved.session.pending_gradients[1]));
  saved.step();
  reversed.step();
  EXPECT_TRUE(reversed.weight_bits() == saved.weight_bits());
}

TEST_F(StoreContents, StateMadeSinceTheSaveIsDropped) {
  Job job = small_job(1);
  job.optimizer->state().clear();
  job.save(folder);
  job.step();
  job.load(folder);
  EXPECT_TRUE(job.optimizer->state().empty());
}

TEST_F(StoreContents, ClientState) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::string bytes("a\0\xff\"\n", 5);
  Job job = small_job(1);
  job.save(folder, "",
           {{"global_steps", -3},
            {"seed", ~uint64_t{0}},
            {"least", INT64_MIN},
            {"third", 1.0 / 3},
            {"whole", 2.0},
            {"zero", -0.0},
            {"best", -kInfinity},
            {"nan", std::nan("")},
            {"done", true},
            {"name", "x"},
            {bytes, bytes},
            {"", ""},
            {"order", torch::arange(4).flip(0)},
            {"none", Tensor()}});
  const ClientState state = job.load(folder).client_state;
  EXPECT_EQ(state.size(), 14U);
  EXPECT_EQ(job.session.global_steps, 11);
  EXPECT_EQ(state.get<int>("global_steps"), -3);
  EXPECT_EQ(state.get<double>("global_steps"), -3);
  EXPECT_EQ(state.get<uint64_t>("seed"), ~uint64_t{0});
  EXPECT_EQ(state.get<int64_t>("least"), INT64_MIN);
  EXPECT_EQ(state.get<double>("third"), 1.0 / 3);
  EXPECT_TRUE(std::signbit(state.get<double>("zero")));
  EXPECT_EQ(state.get<double>("best"), -kInfinity);
  EXPECT_TRUE(std::isnan(state.get<double>("nan")));
  EXPECT_TRUE(state.get<bool>("done"));
  EXPECT_EQ(state.get_or("name", "y"), "x");
  EXPECT_EQ(state.get_or("epoch", 7), 7);
  EXPECT_EQ(state.get<std::string>(bytes), bytes);
  EXPECT_EQ(state.get<std::string>(""), "");
  EXPECT_TRUE(state.get<Tensor>("order").equal(torch::arange(4).flip(0)));
  EXPECT_FALSE(state.get<Tensor>("none").defined());

  EXPECT_THAT(refusal_of([&] { state.get<int>("epoch"); }), HasSubstr("has no 'epoch'"));
  EXPECT_THAT(refusal_of([&] { state.get<int>("whole"); }), HasSubstr("'whole' is the double 2"));
  EXPECT_THAT(refusal_of([&] { state.get<size_t>("global_steps"); }), HasSubstr("integer -3"));
  EXPECT_THAT(refusal_of([&] { state.get<int64_t>("seed"); }), HasSubstr("cannot hold"));
  EXPECT_THAT(refusal_of([&] { state.get<int>("least"); }), HasSubstr("cannot hold"));
}

TEST_F(StoreContents, TagsAndLatest) {
  Job job = small_job(4);
  EXPECT_FALSE(has_checkpoint(folder));
  EXPECT_EQ(job.save(folder, "", {{"epoch", 1}}), folder / "global_step14");
  EXPECT_TRUE(has_checkpoint(folder));
  job.save(folder, "best", {{"epoch", 2}});
  const LoadedCheckpoint latest = job.load(folder);
  EXPECT_EQ(latest.tag, "best");
  EXPECT_EQ(latest.path, folder / "best");
  EXPECT_EQ(latest.client_state.get<int>("epoch"), 2);
  write_file(folder / "latest", "global_step14\n");
  EXPECT_EQ(job.load(folder).client_state.get<int>("epoch"), 1);
  EXPECT_EQ(job.load(folder, "best").client_state.get<int>("epoch"), 2);
}

TEST_F(StoreContents, SaveWithinAnAccumulationLeavesThatOfTheLastUpdate) {
  Job job = small_job(4);
  job.save(folder);
  job.session.pending_steps = 2;
  EXPECT_EQ(job.save(folder), folder / "global_step14_micro2");
  job.load(folder, "global_step14");
  EXPECT_EQ(job.session.pending_steps, 0);
  EXPECT_EQ(job.load(folder).tag, "global_step14_micro2");
  EXPECT_EQ(job.session.pending_steps, 2);
}

TEST_F(StoreContents, RandomStateComesOnlyWithTheOptimizers) {
  small_job(1).save(folder);
  const std::string saved_draw = bits_of(torch::randn(3));
  Job job = small_job(2);
  const auto draw_after_load = [&](const LoadOptions& options) {
    torch::manual_seed(9);
    job.load(folder, "", options);
    return bits_of(torch::randn(3));
  };
  torch::manual_seed(9);
  const std::string own_draw = bits_of(torch::randn(3));

  EXPECT_EQ(draw_after_load({}), saved_draw);
  for (const auto option :
       {&LoadOptions::random_state, &LoadOptions::optimizer_state, &LoadOptions::module_only}) {
    LoadOptions options;
    options.*option = !(options.*option);
    EXPECT_EQ(draw_after_load(options), own_draw);
  }
  job.optimizer.reset();
  EXPECT_EQ(draw_after_load({}), own_draw);
}

TEST_F(StoreContents, OptionsSelectParts) {
  const Job saved = small_job(1);
  saved.save(folder);
  const auto load_with = [&](bool LoadOptions::* option) {
    Job job = small_job(2);
    LoadOptions options;
    options.*option = !(options.*option);
    job.load(folder, "", options);
    EXPECT_TRUE(job.weight_bits() == saved.weight_bits());
    return job;
  };
  Job expected = small_job(2);
  const std::string own_random = bits_of(torch::randn(3));
  expected.session.pending_steps = 0;
  expected.session.pending_gradients.clear();

  Job job = load_with(&LoadOptions::module_only);
  EXPECT_EQ(bits_of(torch::randn(3)), own_random);
  EXPECT_TRUE(job.optimizer_bits() == expected.optimizer_bits());
  EXPECT_EQ(job.session_bits(), expected.session_bits());

  job = load_with(&LoadOptions::optimizer_state);
  EXPECT_TRUE(job.optimizer_bits() == expected.optimizer_bits());
  EXPECT_EQ(job.session.loss_scale->scale, 128);
  EXPECT_EQ(job.session.pending_steps, 0);
  EXPECT_EQ(job.session.global_steps, 11);
  EXPECT_EQ(job.session.scheduled_updates, 8);
  EXPECT_FALSE(job.session.program_sets_rates);

  job = load_with(&LoadOptions::scheduler_state);
  EXPECT_TRUE(job.optimizer_bits() == saved.optimizer_bits());
  EXPECT_EQ(job.session.loss_scale->scale, 64);
  EXPECT_EQ(job.session.scheduled_updates, 9);
  EXPECT_TRUE(job.session.program_sets_rates);

  EXPECT_EQ(load_with(&LoadOptions::strict).session_bits(), saved.session_bits());
}

TEST_F(StoreContents, WithoutStrictLoadsWhatBothHave) {
  const Job saved = small_job(1);
  saved.save(folder);
  Job job{module_with({{"new", torch::ones(2)}, {"weight", torch::zeros({2, 3})}})};
  job.optimizer = std::make_unique<optim::Adagrad>(job.model->parameters());
  job.load(folder, "", {/*strict=*/false, /*optimizer_state=*/false});
  job.optimizer = std::make_unique<optim::Adam>(job.model->parameters());
  job.session.accumulation_steps = 4;
  job.load(folder, "", {/*strict=*/false});
  EXPECT_TRUE(job.model->parameters()[0].equal(torch::ones(2)));
  EXPECT_EQ(job.optimizer->state().size(), 1U);
  EXPECT_FALSE(job.session.loss_scale);
  saved.step();
  job.step();
  EXPECT_TRUE(job.model->parameters()[1].equal(saved.model->parameters()[1]));
}

struct CountingAdam : optim::Adam {
  using Adam::Adam;
  void save(torch::serialize::OutputArchive& archive) const override {
    Adam::save(archive);
    archive.write("count", c10::IValue(count));
  }
  void load(torch::serialize::InputArchive& archive) override {
    Adam::load(archive);
    c10::IValue value;
    archive.read("count", value);
    count = value.toInt();
    TORCH_CHECK(count >= 0, "the count is negative");
  }
  int64_t count = 0;
};

TEST_F(StoreContents, SubclassKeepsWhatItsOwnSaveWrites) {
  const auto make = maker<CountingAdam>(optim::AdamOptions());
  const auto count_of = [](const Job& job) -> int64_t& {
    return dynamic_cast<CountingAdam&>(*job.optimizer).count;
  };
  const Job saved = small_job(1, make);
  count_of(saved) = 5;
  saved.save(folder, "good");
  count_of(saved) = -1;
  saved.save(folder, "bad");

  Job job = small_job(2, make);
  job.optimizer->state().erase(job.model->parameters()[0].unsafeGetTensorImpl());
  EXPECT_THAT(refusal_to_load(job, "bad"), HasSubstr("the count is negative"));
  EXPECT_EQ(count_of(job), 0);
  job.load(folder, "good");
  EXPECT_EQ(count_of(job), 5);
  EXPECT_TRUE(job.optimizer_bits() == saved.optimizer_bits());

  Job stock = small_job(2);
  EXPECT_THAT(refusal_to_load(stock, "good"), HasSubstr("CountingAdam, and this one is Adam"));
  stock.load(folder, "good", {/*strict=*/false});
  EXPECT_TRUE(stock.optimizer_bits() == saved.optimizer_bits());
}

TEST_F(StoreContents, OtherOptimizersGoThroughTheirOwnSave) {
  const auto build = [](double start) {
    Job job{module_with({{"w", torch::arange(3.0) + start}})};
    const double rate = kLoadRestoresOptions ? 0.1 * start : 0.1;
    job.optimizer = std::make_unique<optim::LBFGS>(
        job.model->parameters(), optim::LBFGSOptions(rate).max_iter(3).history_size(1));
    return job;
  };
  const auto descend = [](const Job& job) {
    job.optimizer->step([&] {
      job.optimizer->zero_grad();
      Tensor loss = job.model->parameters()[0].pow(4).sum();
      loss.backward();
      return loss;
    });
  };
  Job first = build(1), second = build(2);
  descend(first);
  first.save(folder);
  second.load(folder);
  descend(first);
  descend(second);
  EXPECT_EQ(second.weight_bits(), first.weight_bits());
}

TEST_F(StoreContents, StateThatNothingSavesIsRefused) {
  struct Forgetful : optim::Optimizer {
    using Optimizer::Optimizer;
    Tensor step(LossClosure /*closure*/) override { return {}; }
  };
  Job job{module_with({{"w", torch::ones(1)}})};
  job.optimizer =
      std::make_unique<Forgetful>(job.model->parameters(), std::make_unique<optim::LBFGSOptions>());
  job.save(folder);
  job.load(folder);
  job.optimizer->state()[job.model->parameters()[0].unsafeGetTensorImpl()] =
      std::make_unique<optim::OptimizerParamState>();
  EXPECT_THAT(refusal_of([&] { job.save(folder); }), HasSubstr("Override save() and load()"));
}

}  // namespace
}  // namespace mezzo::test::store
