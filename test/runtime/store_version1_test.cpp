// data/checkpoint_v1 and data/three_ranks_v1 are from the first release (commit 0becd86), and must
// never be written again.
#include "optim/parameters.h"
#include "store_fixture.h"
#include "twins.h"

namespace mezzo::test::store {
namespace {

using detail::optim::parameters_of;

/// `unit` is 1 for the values in the files.
Job version1_job(const MakeOptimizer& make, double unit) {
  const Tensor weight = torch::arange(6.0).view({2, 3}) * unit;
  Job job{module_with(
      {{"tied", weight}, {"weight", weight}},
      {{"count", torch::tensor(static_cast<int64_t>(7 * unit))},
       {"edges", (torch::eye(2) * unit).to_sparse()},
       {"phase/%", torch::full({1}, c10::complex<double>(unit, 2), torch::kComplexDouble)}})};
  job.optimizer = make({weight, torch::full({}, unit / 2).requires_grad_()});
  job.session.loss_scale.emplace();
  job.session.accumulation_steps = 4;
  return job;
}

using StoreVersion1 = InScratchFolder;

TEST_F(StoreVersion1, OpensWhole) {
  const fs::path data = fs::path(MEZZO_TEST_DATA) / "checkpoint_v1";
  for (const auto& [kind, make] : tuned_optimizers()) {
    SCOPED_TRACE(kind);
    Job expected = version1_job(make, 1);
    expected.step();
    expected.session = {12,   2, 96, kernels::LossScale{512, 2, 5},  10,
                        true, 4, 3,  {torch::ones({2, 3}), Tensor()}};
    torch::manual_seed(5);
    const Tensor next_random = torch::rand(3);

    Job job = version1_job(default_optimizers().at(kind), 3);
    const LoadedCheckpoint loaded = job.load(data, kind == "Adagrad" ? "" : kind);
    EXPECT_EQ(loaded.tag, kind);
    EXPECT_TRUE(torch::rand(3).equal(next_random));
    EXPECT_EQ(job.session_bits(), expected.session_bits());
    for (size_t i = 0; i < 3; ++i) {
      EXPECT_EQ(bits_of(job.model->buffers()[i]), bits_of(expected.model->buffers()[i]));
    }
    // These steps use every option and all of the state.
    for (int i = 0; i < 3; ++i) {
      job.step();
      expected.step();
    }
    for (size_t i = 0; i < 2; ++i) {
      EXPECT_TRUE(
          near(parameters_of(*job.optimizer)[i], parameters_of(*expected.optimizer)[i], 1e-6));
    }
    const ClientState& client = loaded.client_state;
    EXPECT_EQ(client.size(), 5U);
    EXPECT_EQ(client.get<int>("epoch"), 3);
    EXPECT_EQ(client.get<double>("best"), -std::numeric_limits<double>::infinity());
    EXPECT_TRUE(client.get<bool>("done"));
    EXPECT_EQ(client.get<std::string>("\xff"), "\xfe");
    EXPECT_TRUE(client.get<Tensor>("order").equal(torch::arange(3)));
  }
}

/// The program that wrote data/three_ranks_v1: in fp16 at stage 2, after three micro-batches of
/// which two make an update. Each rank had two of the six rows, and rank 0 had the seed 10.
struct ThreeRanksProgram {
  ThreeRanksProgram() {
    for (const Tensor& p : model->parameters())
      p.data().copy_(torch::arange(p.numel()).add(1).sin().view_as(p) / 2);
  }

  Tensor loss(int number) {
    const Tensor x = torch::arange(24.0).add(24 * number).cos().view({6, 4});
    return torch::mse_loss(model->forward(x), x.sum(1, true));
  }

  Tensor update(int number) {
    optimizer.zero_grad();
    ((loss(2 * number) + loss(2 * number + 1)) / 2).backward();
    optimizer.step();
    return masters_of(*model);
  }

  nn::Sequential model{nn::Linear(4, 6), nn::Tanh(), nn::Linear(6, 1)};
  optim::SGD optimizer{model->parameters(), optim::SGDOptions(0.1).momentum(0.5)};
};

TEST_F(StoreVersion1, TheFilesOfThreeRanksInFp16GoOnLikeTheOriginal) {
  const fs::path data = fs::path(MEZZO_TEST_DATA) / "three_ranks_v1";
  ThreeRanksProgram original, from_checkpoint, from_files;
  const Tensor first = original.update(0), second = original.update(1);
  torch::manual_seed(10);
  const Tensor next_random = torch::rand(3);

  auto engine = initialize(from_checkpoint.model, from_checkpoint.optimizer,
                           Config::from_json(R"({"gradient_accumulation_steps": 2,
                               "train_batch_size": 12, "fp16": {"enabled": true}})"));
  EXPECT_EQ(engine.load_checkpoint(data / "run").client_state.get<int>("next"), 3);
  EXPECT_TRUE(torch::rand(3).equal(next_random));
  EXPECT_EQ(engine.global_steps(), 1);
  EXPECT_EQ(engine.global_samples(), 18);
  EXPECT_EQ(engine.loss_scale(), 128);
  const Tensor saved = masters_of(*from_checkpoint.model);
  EXPECT_TRUE(near(saved, first, 1e-3));
  engine.backward(from_checkpoint.loss(3));
  EXPECT_TRUE(engine.step());
  EXPECT_TRUE(near(masters_of(*from_checkpoint.model) - saved, second - first, 1e-2));

  restart_with_config(R"({"gradient_accumulation_steps": 2})");
  mezzo::load(from_files.model, data / "model.pt");
  mezzo::load(from_files.optimizer, data / "optimizer.pt");
  EXPECT_TRUE(masters_of(*from_files.model).equal(saved));
  EXPECT_TRUE(near(from_files.update(1) - saved, second - first, 1e-2));
}

}  // namespace
}  // namespace mezzo::test::store
