// data/checkpoint_v1 was written by the first release, and must never be written again.
#include "optim/parameters.h"
#include "store_fixture.h"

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

}  // namespace
}  // namespace mezzo::test::store
