// What a forward pass writes from its own batch. See Note [Replicas].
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

/// It has state for each of `examples`, and gives it no part in its result.
struct Carrier : nn::Module {
  Carrier(int64_t examples, int first_call)
      : calls(-first_call),
        hidden(register_buffer("hidden", torch::ones({examples, kWidth}))),
        energy(register_buffer("energy", torch::ones({examples}))),
        cache(register_buffer("cache", torch::zeros({examples, 16, kWidth}))),
        memory(register_buffer("memory", torch::zeros({3, examples, kWidth}))) {}

  Tensor forward(const Tensor& x) {
    if (calls++ < 0) return x;
    const Tensor own = x.detach().to(torch::kFloat);
    hidden.mul_(0.9).add_(own - own.mean(1, /*keepdim=*/true), 0.1);
    energy.add_(own.square().sum(1));
    cache.select(1, calls).copy_(own);
    memory.set_data(torch::cat({memory, own.unsqueeze(0)}).slice(0, 1).clone());
    return x;
  }

  int calls;
  Tensor hidden, energy, cache, memory;
};

class Replicas : public OnRanks {
 protected:
  void expect_each_ranks_own_state(int first_call) {
    const auto carrying = [first_call](int64_t examples) {
      return make_net(device(), [&] {
        return nn::Sequential(std::make_shared<Carrier>(examples, first_call));
      });
    };
    const int64_t examples = whole_batch(0, device()).x.size(0);
    make_model = [=] { return carrying(examples); };
    start([&] { return carrying(examples / world_size()); });
    train_both(0, first_call + 3);
    const auto whole = reference->model->middle->named_buffers();
    for (const auto& own : job->model->middle->named_buffers()) {
      const Tensor share =
          whole[own.key()].chunk(world_size(), own.key() == "0.memory" ? 1 : 0)[rank()];
      EXPECT_TRUE(near(own.value(), share, limit())) << own.key();
    }
  }

  void expect_buffers_of_one_process(const Writer::Write& write) {
    start_with(write);
    train_both(0, 7);
    EXPECT_TRUE(near(writer_of(*job).mean, writer_of(*reference).mean, limit()));
    EXPECT_TRUE(near(writer_of(*job).rows, writer_of(*reference).rows, limit()));
    EXPECT_TRUE(same_on_all_ranks(writer_of(*job).rows));
  }

  /// `rows` has the sums, and `mean` their divisor.
  void expect_ratio_of_one_process(const Writer::Write& write) {
    start_with(write);
    const auto ratio = [](const Job& of) { return writer_of(of).rows / writer_of(of).mean; };
    for (int number = 0; number < 5; ++number) {
      train_both(number, number + 1);
      EXPECT_TRUE(near(ratio(*job), ratio(*reference), limit())) << "after pass " << number;
    }
  }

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
  job->train(0, 10);
  EXPECT_TRUE(same_on_all_ranks(writer_of(*job).rows));
}

TEST_P(Replicas, TheStateOfARanksOwnBatchStaysItsOwn) { expect_each_ranks_own_state(0); }

TEST_P(Replicas, StateThatIsFirstWrittenLateStaysEachRanksOwn) { expect_each_ranks_own_state(5); }

TEST_P(Replicas, ACacheWithRoomForALargerBatchStaysEachRanksOwn) {
  Tensor last;
  start_with([&](Writer& own, const Tensor& x) {
    const Tensor rows = own.rows.slice(0, 0, x.size(0));
    last = (rows + x).to(torch::kFloat);
    rows.copy_(last);
  });
  job->train(0, 1);
  EXPECT_TRUE(near(writer_of(*job).rows.slice(0, 0, last.size(0)), last, 0));
}

TEST_P(Replicas, AQueueOfExamplesIsOneForAllRanks) {
  start_with([](Writer& own, const Tensor& x) {
    const Tensor nearest = std::get<0>(x.mm(own.rows.t()).max(1));
    own.mean.mul_(0.9).add_(nearest.mean(), 0.1);
    own.rows.slice(0, own.calls, own.calls + x.size(0)).copy_(x);
  });
  job->train(0, 3);
  EXPECT_TRUE(same_on_all_ranks(writer_of(*job).rows));
  EXPECT_TRUE(same_on_all_ranks(writer_of(*job).mean));
}

TEST_P(Replicas, PersistentChainsStayEachRanksOwn) {
  Tensor last;
  start_with([&](Writer& own, const Tensor& /*x*/) {
    last = (0.99 * own.rows + 0.01 * own.rows.mm(own.matrix) + 0.01 * torch::randn_like(own.rows))
               .to(torch::kFloat);
    own.rows.copy_(last);
  });
  torch::manual_seed(rank());
  for (int number = 0; number < 6; ++number) {
    job->train(number, number + 1);
    EXPECT_TRUE(near(writer_of(*job).rows, last, 0));
  }
}

TEST_P(Replicas, ASharedLoaderTellsTheBatchFromTimeAndFromAQueue) {
  constexpr int64_t kExamples = 4, kSteps = 3;
  restart(precision_name(), {kScale});
  nn::ModuleList model(nn::Embedding(50, kWidth), nn::GRU(kWidth, kExamples));
  model->register_buffer("hidden", torch::zeros({1, kExamples, kExamples}));
  model->register_buffer("queue", torch::zeros({20, kExamples}));
  model->to(device());
  attach(*model);
  const Tensor hidden = model->named_buffers()["hidden"], queue = model->named_buffers()["queue"];
  const auto loader = mezzo::make_data_loader(
      torch::data::datasets::TensorDataset(
          torch::randint(50, {3 * kExamples * world_size(), kSteps}))
          .map(torch::data::transforms::Stack<torch::data::TensorExample>()),
      kExamples);
  for (const auto& batch : *loader) {
    const auto [all, last] = model->at<nn::GRUImpl>(1).forward(
        model->at<nn::EmbeddingImpl>(0).forward(batch.data.to(device()).t()), hidden.clone());
    hidden.copy_(last.detach());
    queue.copy_(torch::cat({all[0].detach(), queue.slice(0, kExamples)}));
    mezzo::backward(all.square().mean());
    EXPECT_TRUE(near(hidden, last, 0));
    EXPECT_TRUE(same_on_all_ranks(queue));
  }
}

TEST_P(Replicas, SamplesThatStartACodebookAreTheFirstRanks) {
  Tensor chosen;
  start_with([&](Writer& own, const Tensor& x) {
    if (own.calls > 0) return;
    chosen = x.index_select(0, torch::arange(40, x.device()) % x.size(0));
    own.rows.copy_(chosen);
  });
  job->train(0, 1);
  EXPECT_TRUE(near(writer_of(*job).rows, average(chosen * (rank() == 0 ? world_size() : 0)), 1e-6));
}

TEST_P(Replicas, MovingAveragesOfSumsAreTotals) {
  expect_buffers_of_one_process([](Writer& own, const Tensor& x) {
    const double decay = 0.5 + 0.05 * own.calls;
    const Tensor weights = x.slice(1, 0, 1).square().expand({-1, 40});
    own.mean.data().mul_(decay).add_(x.sum(0), 1 - decay);
    own.rows.copy_(decay * own.rows + (1 - decay) * weights.t().mm(x));
  });
  expect_buffers_of_one_process([](Writer& own, const Tensor& x) {
    const Tensor codes = torch::zeros_like(x.select(1, 0), torch::kLong);
    own.mean.lerp_(torch::einsum("bi,bi->i", {x, x}).to(torch::kFloat), 0.25);
    own.rows.mul_(0.5).index_add_(0, codes, x, 0.5);
  });
}

TEST_P(Replicas, RunningSumsAndCountsAreTotals) {
  expect_buffers_of_one_process([](Writer& own, const Tensor& x) {
    own.mean.add_(x.size(0));
    own.rows.add_(x.sum(0));
  });
  expect_buffers_of_one_process([](Writer& own, const Tensor& x) {
    own.mean.mul_(0.5).add_(0.5 * static_cast<double>(x.size(0)));
    own.rows.set_data(0.9 * own.rows + 0.1 * x.sum(0));
  });
}

TEST_P(Replicas, RunningExtremesAreThoseOfAllRanks) {
  expect_buffers_of_one_process([](Writer& own, const Tensor& x) {
    own.mean.copy_(torch::max(own.mean, x.amax(0)));
    own.rows.copy_(torch::minimum(x.min(), own.rows));
  });
}

TEST_P(Replicas, IntegerCountsAreTotalsAndStepsAreNot) {
  restart(precision_name(), {kScale});
  nn::Embedding model(5, kWidth);
  model->register_buffer("counts", torch::zeros({5}, torch::kLong));
  model->register_buffer("steps", torch::zeros({}, torch::kLong));
  model->to(device());
  const Tensor tokens = torch::tensor({0, 1 + rank()}, device());
  attach(*model);
  const Tensor counts = model->named_buffers()["counts"], steps = model->named_buffers()["steps"];
  for (int pass = 0; pass < 3; ++pass) {
    const Tensor hidden = model(tokens);
    counts.add_(tokens.bincount({}, 5));
    steps.add_(1);
    mezzo::backward(hidden.square().mean());
  }
  EXPECT_EQ(counts[0].item<int>(), 3 * world_size());
  EXPECT_EQ(counts[world_size()].item<int>(), 3);
  EXPECT_EQ(steps.item<int>(), 3);
}

TEST_P(Replicas, ASumThatIsTheSameOnAllRanksIsNoTotal) {
  const Tensor mask = torch::ones({kWidth, kWidth}, device());
  expect_buffers_of_one_process(
      [&](Writer& own, const Tensor& /*x*/) { own.mean.mul_(0.9).add_(mask.sum(0), 0.1); });
}

TEST_P(Replicas, ASumOverABatchSizeOfOneIsAMean) {
  restart(precision_name(), {kScale});
  nn::Linear model(kWidth, kWidth);
  model->register_buffer("mean", torch::zeros({kWidth}));
  model->to(device());
  attach(*model);
  const Tensor mean = model->named_buffers()["mean"];
  for (int pass = 0; pass < 2; ++pass) {
    const Tensor before = mean.clone();
    const Tensor hidden = model(torch::full({1, kWidth}, 1.0 + rank(), device()));
    mean.mul_(0.5).add_(hidden.detach().sum(0) / hidden.size(0), 0.5);
    mezzo::backward(hidden.square().mean());
    EXPECT_TRUE(near(mean, 0.5 * (before + average(hidden.detach()[0])), limit()));
  }
}

TEST_P(Replicas, ASumOverTheBatchSizeIsAMean) {
  expect_buffers_of_one_process([](Writer& own, const Tensor& x) {
    own.mean.mul_(0.9).add_(x.sum(0) / x.size(0), 0.1);
    own.rows.mul_(0.9).add_(x.square().sum(0), 0.1 / static_cast<double>(x.size(0)));
  });
}

TEST_P(Replicas, SumsKeepTheirRatioToACountOfElements) {
  expect_ratio_of_one_process([](Writer& own, const Tensor& x) {
    own.mean.mul_(0.5).add_(0.5 * static_cast<double>(x.numel()));
    if (own.calls == 0) own.rows.zero_();
    own.rows.mul_(0.5).add_(x.sum(0), 0.5);
  });
  expect_ratio_of_one_process([](Writer& own, const Tensor& x) {
    own.mean.fill_(x.numel());
    own.rows.copy_(x.sum(0));
  });
}

TEST_P(Replicas, SumsKeepTheirRatioToACountOfExamples) {
  expect_ratio_of_one_process([](Writer& own, const Tensor& x) {
    own.mean.mul_(0.5).add_(0.5 * static_cast<double>(x.size(0)));
    if (own.calls == 0) own.rows.zero_();
    own.rows.mul_(0.5).add_(x.sum(0), 0.5);
  });
  expect_ratio_of_one_process([](Writer& own, const Tensor& x) {
    own.mean.add_(x.size(0));
    if (own.calls == 0) own.rows.zero_();
    own.rows.add_(x.sum(0), 0.3);
  });
}

TEST_P(Replicas, TotalsMayBeResetInAnyPass) {
  const std::vector<std::function<void(Tensor&)>> resets{
      [](Tensor& buffer) { buffer.zero_(); }, [](Tensor& buffer) { buffer.fill_(1.5); },
      [](Tensor& buffer) { buffer.mul_(0); },
      [](Tensor& buffer) { buffer.copy_(torch::ones_like(buffer)); },
      [](Tensor& buffer) { buffer.set_data(torch::zeros_like(buffer)); }};
  for (size_t i = 0; i < resets.size(); ++i) {
    SCOPED_TRACE("reset " + std::to_string(i));
    expect_buffers_of_one_process([reset = resets[i]](Writer& own, const Tensor& x) {
      if (own.calls % 3 == 0) reset(own.mean);
      if (own.calls % 5 == 0) reset(own.rows);
      own.mean.add_(x.size(0));
      own.rows.mul_(0.5).add_(x.sum(0), 0.5);
    });
  }
}

TEST_P(Replicas, TotalsMayStartFromABatch) {
  expect_buffers_of_one_process([](Writer& own, const Tensor& x) {
    if (own.calls % 5 == 0) {
      own.mean.fill_(x.size(0));
      own.rows.copy_(x.sum(0));
    } else {
      own.mean.add_(x.size(0));
      own.rows.add_(x.sum(0));
    }
  });
  expect_buffers_of_one_process([](Writer& own, const Tensor& x) {
    own.mean.mul_(0.75).add_(0.25 * static_cast<double>(x.size(0)));
    own.rows.copy_(own.calls == 0 ? 0.25 * x.sum(0) : 0.75 * own.rows + 0.25 * x.sum(0));
  });
}

TEST_P(Replicas, AMeanThatIsWorkedOutInItsBufferIsNoTotal) {
  expect_buffers_of_one_process([](Writer& own, const Tensor& x) {
    own.mean.add_(x.size(0));
    own.rows.zero_().add_(x.sum(0)).div_(x.size(0));
  });
  expect_buffers_of_one_process(
      [](Writer& own, const Tensor& x) { own.rows.copy_((x / x.size(0)).sum(0)); });
}

TEST_P(Replicas, AQueuesPositionMovesByTheRowsThatItGains) {
  constexpr int64_t kExamples = 4, kLength = 20, kPasses = 12;
  enum Form { kRemainder, kNumber, kWrapped, kEndless, kPointer, kIndices, kDivisor, kForms };
  for (int form = 0; form < kForms; ++form) {
    SCOPED_TRACE("form " + std::to_string(form));
    restart(precision_name(), {kScale});
    nn::Linear model(kWidth, kWidth);
    model->register_buffer("queue", torch::zeros({kLength, kWidth}));
    model->register_buffer("position", torch::zeros({1}, torch::kLong));
    model->register_buffer("sum", torch::zeros({kWidth}));
    model->register_buffer("count", torch::zeros({}));
    model->to(device());
    // Its zeros equal what they replace, where another rank's values do not.
    const Tensor data =
        torch::randn({kPasses, world_size(), kExamples, kWidth}).relu().to(device());
    attach(*model);
    const auto buffers = model->named_buffers();
    const Tensor queue = buffers["queue"], position = buffers["position"], sum = buffers["sum"];
    const Tensor expected = torch::zeros_like(queue);
    for (int64_t pass = 0; pass < kPasses; ++pass) {
      const Tensor keys = data[pass][rank()].clone();
      const Tensor loss = model(keys).mm(queue.clone().t()).square().mean();
      if (form == kIndices) {
        queue.index_copy_(0, (position + torch::arange(kExamples, device())) % kLength, keys);
      } else {
        const int64_t at =
            form == kPointer ? *position.cpu().data_ptr<int64_t>() : position.item<int64_t>();
        queue.narrow(0, at % kLength, kExamples).copy_(keys);
      }
      if (form == kRemainder) {
        position.copy_((position + kExamples) % kLength);
      } else if (form == kNumber) {
        position[0] = (position.item<int64_t>() + kExamples) % kLength;
      } else {
        position.add_(kExamples);
        if (form == kWrapped && position.item<int64_t>() == kLength) position.zero_();
      }
      sum.add_(keys.sum(0));
      if (form != kDivisor) buffers["count"].add_(kExamples);
      mezzo::backward(loss);
      expected.narrow(0, pass * kExamples % kLength, kExamples).copy_(data[pass][0]);
      EXPECT_TRUE(near(queue, expected, 0)) << "after pass " << pass;
    }
    EXPECT_EQ(position.item<int64_t>() % kLength, kPasses * kExamples % kLength);
    const Tensor divisor = form == kDivisor ? position : buffers["count"];
    EXPECT_TRUE(near(sum / divisor, data.mean({0, 1, 2}), 1e-5));
    if (form != kDivisor) {
      EXPECT_EQ(divisor.item<int64_t>(), kPasses * kExamples * world_size());
    }
  }
}

TEST_P(Replicas, SamplesThatEachRankPutsInItsOwnRowsAreAllKept) {
  start_with([](Writer& own, const Tensor& x) {
    own.rows.narrow(0, 8 * own.calls + 2 * rank(), 2).copy_(x.narrow(0, 0, 2).abs() + 10);
  });
  job->train(0, 5);
  const Tensor written =
      writer_of(*job).rows.view({5, 8, kWidth}).narrow(1, 0, int64_t{2} * world_size());
  EXPECT_TRUE(written.ge(10).all().item<bool>());
}

MEZZO_TEST_EACH_LAYOUT(Replicas, "converted", "engine");

}  // namespace
}  // namespace mezzo::test::zero
