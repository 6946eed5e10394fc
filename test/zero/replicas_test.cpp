// What a forward pass writes from its own batch. See Note [Replicas].
#include <ATen/CPUGeneratorImpl.h>

#include "on_ranks.h"

namespace mezzo::test::zero {
namespace {

/// A layer that changes nothing but its own tensors.
struct Writer : nn::Module {
  using Write = std::function<void(Writer&, const Tensor& x)>;

  explicit Writer(Write own_write) : write(std::move(own_write)) {}

  Tensor forward(const Tensor& x) {
    {
      const torch::NoGradGuard no_grad;
      write(*this, x.detach().to(torch::kFloat));
    }
    ++calls;
    return x + shift + x.mm(matrix);
  }

  Write write;
  int calls = 0;
  Tensor mean = register_buffer("mean", torch::zeros({kWidth}));
  Tensor rows = register_buffer("rows", torch::randn({40, kWidth}));
  Tensor moments = register_parameter("moments", torch::eye(kWidth), /*requires_grad=*/false);
  Tensor shift = register_parameter("shift", torch::zeros({kWidth}));
  Tensor matrix = register_parameter("matrix", torch::zeros({kWidth, kWidth}));
};

class Replicas : public OnRanks {
 protected:
  void start_with(const Writer::Write& write) {
    make_middle = [write] { return nn::Sequential(std::make_shared<Writer>(write)); };
    start();
  }

  static Writer& writer_of(const Job& which) { return *which.model->middle->ptr(0)->as<Writer>(); }
};

TEST_P(Replicas, MovingAveragesAreThoseOfOneProcess) {
  start_with([](Writer& own, const Tensor& x) {
    own.mean.data().mul_(0.9).add_(x.mean(0), 0.1);
    own.rows.copy_(0.9 * own.rows + 0.1 * x.square().mean(0));
  });
  train_both(0, 12);
  EXPECT_TRUE(near(writer_of(*job).mean, writer_of(*reference).mean, limit()));
  EXPECT_TRUE(near(writer_of(*job).rows, writer_of(*reference).rows, limit()));
  EXPECT_TRUE(same_on_all_ranks(writer_of(*job).mean));
  EXPECT_TRUE(same_on_all_ranks(writer_of(*job).rows));
  EXPECT_TRUE(followed());
}

TEST_P(Replicas, ANormsRunningMeanIsThatOfOneProcess) {
  make_middle = batch_norm_layer;
  make_optimizer = maker<optim::SGD>(optim::SGDOptions(0));
  start();
  train_both(0, 3);
  const Tensor& mean = norm_of(job->model).running_mean;
  EXPECT_TRUE(near(mean, norm_of(reference->model).running_mean, limit()));
  EXPECT_TRUE(same_on_all_ranks(norm_of(job->model).running_var));
}

TEST_P(Replicas, RowsThatEachRankWritesAreAllKept) {
  start_with(
      [](Writer& own, const Tensor& /*x*/) { own.rows[4 * own.calls + rank()].fill_(rank()); });
  job->train(0, 6);
  for (int other = 0; other < world_size(); ++other) {
    for (const int call : {0, 2, 5})
      EXPECT_EQ(writer_of(*job).rows[4 * call + other].sum().item<double>(), kWidth * other);
  }
}

TEST_P(Replicas, AQueueHoldsTheFirstRanksSamples) {
  start_with([](Writer& own, const Tensor& /*x*/) { own.rows[own.calls].fill_(10 + rank()); });
  job->train(0, 6);
  EXPECT_TRUE(writer_of(*job).rows.slice(0, 0, 6).eq(10).all().item<bool>());
}

TEST_P(Replicas, WeightsThatAreSetFromABatchLeaveOneModel) {
  start_with([](Writer& own, const Tensor& x) {
    own.moments.mul_(0.9).add_(x.unsqueeze(1).mul(x.unsqueeze(2)).mean(0), 0.1);
    if (own.calls != 2) return;
    own.shift.copy_(-x.mean(0));
    own.matrix.copy_(0.1 * x.slice(0, 0, 1).expand({kWidth, kWidth}));
  });
  for (int number = 0; number < 6; ++number) {
    job->train(number, number + 1);
    EXPECT_TRUE(same_on_all_ranks(values_of(job->model)));
  }
  EXPECT_GT(writer_of(*job).matrix.norm().item<double>(), 0.05);
}

TEST_P(Replicas, AWriteThatLeavesNoTraceIsFoundByAChecksum) {
  start_with([](Writer& own, const Tensor& /*x*/) {
    if (own.calls == 4) own.rows.data()[0].fill_(rank());
  });
  job->train(0, 8);
  EXPECT_TRUE(same_on_all_ranks(writer_of(*job).rows));
}

TEST_P(Replicas, TheStateOfARanksOwnBatchStaysItsOwn) {
  Tensor last;
  start_with([&](Writer& own, const Tensor& x) {
    const auto generator = at::make_generator<at::CPUGeneratorImpl>(10 * own.calls + rank());
    last = torch::randn(own.rows.sizes(), generator).to(x.device());
    own.rows.copy_(last);
  });
  job->train(0, 5);
  EXPECT_TRUE(near(writer_of(*job).rows, last, 0));
}

MEZZO_TEST_EACH_LAYOUT(Replicas, "converted", "engine");

}  // namespace
}  // namespace mezzo::test::zero
