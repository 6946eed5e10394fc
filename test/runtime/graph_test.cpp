// What general fusion stores and when, and that a program cannot tell.
#include <thread>

#include "autocast/fusion/graph/tensors.h"
#include "autocast/fusion/lazy_tensor.h"
#include "bytes_in_use.h"
#include "fused.h"
#include "torch_compat/raw_pointers.h"

namespace mezzo::test {
namespace {

using detail::autocast::graph::is_pending;

class Graph : public Fused {
 protected:
  void SetUp() override {
    Fused::SetUp();
    if (!IsSkipped()) lower_a_product();
  }

  /// The fused kernels of a second call, since the first also runs LibTorch's ops to compare.
  static size_t kernels_in(const std::function<void()>& work) {
    work();
    const FusedKernels kernels;
    work();
    return FusedKernels::count();
  }

  static Tensor rms_norm(const Tensor& x, const Tensor& gain) {
    return x * torch::rsqrt(x.pow(2).mean(-1, true) + 1e-5) * gain;
  }

  static Tensor rotated(const Tensor& x, const Tensor& angles) {
    const auto halves = x.chunk(2, -1);
    return x * angles.cos() + torch::cat({-halves[1], halves[0]}, -1) * angles.sin();
  }

  static nn::Sequential convnet() {
    const auto convolution = [](int64_t stride) {
      return nn::Conv2d(nn::Conv2dOptions(16, 16, 3).padding(1).stride(stride));
    };
    return on_device(nn::Sequential(convolution(1), nn::BatchNorm2d(16), nn::SiLU(),
                                    nn::AvgPool2d(2), convolution(2), nn::GroupNorm(4, 16),
                                    nn::Tanh(), convolution(1)));
  }
};
MEZZO_TEST_ON(Graph, "cpu_bf16", "cuda_bf16");

TEST_P(Graph, AResidualAndItsHandWrittenNormAreOneKernel) {
  const Tensor stream = parameter({4, 8, 16}) * 1, gain = parameter({16}),
               weight = parameter({16, 16});
  Tensor sum, normed;
  EXPECT_EQ(kernels_in([&] {
              const AutocastGuard region;
              sum = stream + stream.cos();
              normed = rms_norm(sum + stream.flip(0), gain);
              normed.matmul(weight);
              normed = sum = Tensor();
            }),
            1);
}

TEST_P(Graph, ALlamaBlockFollowsFp64WithNoFp32CopyOfItsWideLayers) {
  const std::vector<Tensor> leaves{parameter({2, 16, 8}), parameter({8}), exact_parameter({8, 8}),
                                   exact_parameter({8, 32}), exact_parameter({32, 8})};
  const Tensor angles = randn({16, 4});
  const Formula block = [&](const std::vector<Tensor>& all) {
    const Tensor heads =
        rms_norm(all[0], all[1]).matmul(all[2]).view({2, 16, 2, 4}).transpose(1, 2);
    const Tensor x =
        all[0] + rotated(heads, angles.to(all[0].dtype())).transpose(1, 2).reshape({2, 16, 8});
    const Tensor h = rms_norm(x, all[1]);
    return x + (torch::silu(h.matmul(all[3])) * h.matmul(all[3].flip(0))).matmul(all[4]);
  };
  expect_like_fp64(block, leaves);
  expect_penalty_like_fp64([&](auto& all) { return block(all).mean(); }, leaves);
  const LargestTensor largest;
  backward(autocast([&] { return block(leaves); }).mean());
  EXPECT_EQ(LargestTensor::bytes(), 2 * 16 * 32 * 2);
}

TEST_P(Graph, ACheapValueIsNotStoredButACostlyOneIs) {
  const Tensor a = parameter({16, 16}), b = parameter({16, 16});
  const auto [cheap, costly] = autocast([&] {
    const Tensor x = a.flip(0), y = b.flip(0);
    return std::pair(x.sigmoid(), x * y);
  });
  EXPECT_TRUE(is_pending(cheap));
  EXPECT_FALSE(is_pending(costly));
  EXPECT_TRUE(near(cheap, a.flip(0).sigmoid(), 1e-6));
}

TEST_P(Graph, ValuesSurviveEveryKindOfWriteToTheirInputs) {
  using Write = std::function<void(const Tensor&)>;
  const Write writes[] = {[](const Tensor& x) { x.detach().zero_(); },
                          [](const Tensor& x) { x.data().mul_(3); },
                          [](const Tensor& x) { x.detach()[1].add_(x.detach()[0]); },
                          [](const Tensor& x) { x.detach().unfold(0, 2, 2).fill_(1); },
                          [](const Tensor& x) {
                            Tensor out = x.detach();
                            torch::sin_out(out, out);
                          },
                          [](const Tensor& x) { x.set_data(torch::zeros_like(x)); },
                          [](const Tensor& x) {
                            // A program's typed data_ptr is linked to a wrapper that does this.
                            detail::compat::note_pointer(x.storage());
                            torch::from_blob(x.data_ptr(), x.sizes(), x.device()).zero_();
                          }};
  const std::function<Tensor()> inputs[] = {
      [] { return parameter({4, 64}); }, [] { return randn({4, 64}); },
      [] { return parameter({4, 64}).flip(0); }, [] { return parameter({4, 64}).flip(0) * 2; }};
  for (const auto& make_input : inputs) {
    for (const Write& write : writes) {
      for (const int64_t repeats : {1, 16}) {
        for (const bool is_in_region : {true, false}) {
          SCOPED_TRACE(c10::str(&make_input - inputs, " ", &write - writes, " ", repeats, " ",
                                is_in_region));
          const auto run = [&] {
            const Tensor x = make_input(), y = parameter({repeats, 4, 64}).flip(0) + x;
            if (is_in_region) write(x);
            return std::pair(x, y);
          };
          torch::manual_seed(1);
          const auto [x, y] = autocast(run);
          torch::manual_seed(1);
          const auto [expected_x, expected_y] = run();
          for (const Tensor& each : is_in_region ? Parameters() : Parameters{x, expected_x})
            write(each);
          EXPECT_TRUE(y.equal(expected_y) && x.equal(expected_x));
        }
      }
    }
  }
}

TEST_P(Graph, DataMayBeRefilledThroughAPointerThatWasTakenLongBefore) {
  for (const int64_t repeats : {1, 16}) {
    const Tensor data = full({8}, 1), x = parameter({repeats, 8});
    const Tensor through_pointer = torch::from_blob(data.data_ptr(), {8}, device());
    const Tensor both = autocast([&] {
      const Tensor first = x.flip(0) + data;
      through_pointer.fill_(5);
      return torch::stack({first, x.flip(0) + data});
    });
    EXPECT_TRUE(both.equal(torch::stack({x.flip(0) + 1, x.flip(0) + 5})));
  }
}

TEST_P(Graph, AWriteInPlaceReachesViewsAndStaysLazy) {
  const Tensor x = parameter({4, 6});
  const auto run = [&](bool is_lazy) {
    const Tensor y = x.flip(0), row = y[1], before = y * 2;
    y.t().mul_(3).relu_();
    EXPECT_EQ(is_pending(y), is_lazy);
    return torch::cat({row, before.flatten()});
  };
  EXPECT_TRUE(autocast([&] { return run(true); }).equal(run(false)));
}

TEST_P(Graph, ACopyIntoASingleNumberKeepsItsType) {
  const Tensor x = parameter({4, 6});
  for (const auto type : {torch::kDouble, torch::kLong, torch::kFloat}) {
    const Tensor total = torch::zeros({}, type);
    autocast([&] { return total.copy_((x.flip(0).detach().abs() * 10).sum()); });
    EXPECT_NEAR(total.item<double>(), (x.abs() * 10).sum().to(type).item<double>(), 1e-3);
  }
}

TEST_P(Graph, ASmallResultDoesNotKeepALargeOneAlive) {
  const Tensor x = parameter({2, 16, 8});
  const torch::NoGradGuard no_grad;
  const auto [row, statistic] = autocast([&] {
    const Tensor y = x.flip(0);
    return std::pair(y[0][3].clone(), y.matmul(y.mT()).mean());
  });
  EXPECT_FALSE(is_pending(row));
  EXPECT_FALSE(is_pending(statistic));
}

TEST_P(Graph, AModelGivesTheSameBitsWithGradientsOnOrOff) {
  auto model = on_device(nn::Sequential(
      nn::Linear(8, 16), nn::GELU(), nn::LayerNorm(nn::LayerNormOptions({16})), nn::Linear(16, 8)));
  for (const Tensor& x : {randn({6, 8}), randn({2, 3, 8})}) {
    const auto run = [&] { return autocast([&] { return model->forward(x); }); };
    const Tensor in_training = run();
    const torch::NoGradGuard no_grad;
    EXPECT_TRUE(run().equal(in_training));
    const torch::InferenceMode inference;
    EXPECT_TRUE(run().equal(in_training));
  }
}

TEST_P(Graph, ARunningSumDoesNotKeepItsTermsAlive) {
  choose("auto");
  const Tensor gain = parameter({256, 256}), row = parameter({256}), data = randn({256, 256}),
               source = gain.flip(0);
  const std::function<Tensor()> terms[] = {[&] { return row.diag_embed(); },
                                           [&] { return source + data; }};
  for (const auto& term : terms) {
    std::vector<std::weak_ptr<detail::autocast::graph::Node>> nodes;
    autocast([&] {
      const torch::NoGradGuard no_grad;
      Tensor total = gain.flip(0);
      for (int i = 0; i < 60; ++i) {
        const Tensor next = term();
        nodes.push_back(detail::autocast::graph::lazy_value_of(next).node);
        total = total + next;
      }
      const auto is_alive = [](const auto& node) { return !node.expired(); };
      EXPECT_LE(std::count_if(nodes.begin(), nodes.end(), is_alive), 16) << &term - terms;
    });
  }
}

TEST_P(Graph, ABackwardPassFreesEachGradientThatItHasPassedOn) {
  if (!device().is_cpu()) GTEST_SKIP() << "it measures malloc";
  const Tensor x = parameter({8, 64, 64}), weight = randn({64, 64}) / 8;
  const std::function<Tensor(const Tensor&)> views[] = {
      [](const Tensor& h) { return h.transpose(1, 2); },
      [](const Tensor& h) { return h.permute({0, 2, 1}).contiguous(); },
      [](const Tensor& h) { return h.view({-1, 64}).t().reshape_as(h); },
      [](const Tensor& h) { return h.unsqueeze(0).squeeze(0); },
      [](const Tensor& h) { return torch::cat(h.chunk(2, 1), 1); },
      [](const Tensor& h) { return h + h.mT().matmul(h).softmax(-1); }};
  for (const auto& view : views) {
    const Tensor first = x * 1;
    double near_the_end = 0;
    first.register_hook([&](const Tensor& /*gradient*/) { near_the_end = bytes_in_use(); });
    const Tensor loss = autocast([&] {
      Tensor h = first;
      for (int layer = 0; layer < 32; ++layer) h = view(h.matmul(weight)).tanh();
      return h.mean();
    });
    backward(loss);
    EXPECT_GT(near_the_end, 0);
    EXPECT_LT(near_the_end - bytes_in_use(), 6 * x.nbytes()) << &view - views;
  }
}

TEST_P(Graph, DropoutDrawsTheOriginalsMask) {
  const Tensor x = parameter({8, 16});
  const auto run = [&] {
    torch::manual_seed(3);
    return torch::dropout(x.flip(0).sin(), 0.3, /*train=*/true) + torch::randn_like(x.flip(0));
  };
  const Tensor actual = autocast(run), expected = run();
  EXPECT_TRUE(near(actual, expected, 1e-6));
  EXPECT_TRUE(near(grad({actual.sum()}, {x})[0], grad({expected.sum()}, {x})[0], 1e-6));
}

TEST_P(Graph, InferenceModeIsFusedToo) {
  nn::Sequential model = convnet();
  model->eval();
  const Tensor gain = parameter({2});
  const torch::InferenceMode inference;
  const Tensor images = randn({2, 16, 8, 8});
  const auto run = [&] {
    const Tensor features = model->forward(images),
                 same = torch::dropout(features, 0.5, /*train=*/false);
    same[0].mul_(2);
    return rms_norm(features, gain).reshape({2, -1});
  };
  EXPECT_TRUE(near(autocast(run), run(), tolerance()));
  EXPECT_GT(kernels_in([&] { autocast(run); }), 0);
}

TEST_P(Graph, ALongChainWithNoLibraryOpIsCut) {
  const Tensor x = parameter({8});
  const auto run = [&] {
    Tensor y = x * 1;
    for (int i = 0; i < 3000; ++i) y = y * 0.999 + x.detach().clone() * 0.001;
    return y;
  };
  expect_like_fp64([&](auto&) { return autocast(run); },
                   [&](auto&) { return run().to(torch::kDouble); }, {}, 1e-4);
}

TEST_P(Graph, ManyInputsAndNestedConcatenationsAreSplitBetweenKernels) {
  const Tensor x = parameter({40, 8});
  const Formula formula = [](const std::vector<Tensor>& all) {
    const Tensor rows = all[0].flip(0);
    Tensor total = rows[0];
    for (int i = 1; i < 40; ++i) total = total + rows[i];
    for (int i = 0; i < 6; ++i) total = torch::cat({rows[i], -total, rows[i + 1]});
    return total;
  };
  expect_like_fp64([&](auto& all) { return autocast([&] { return formula(all); }); }, formula, {x},
                   1e-5);
}

TEST_P(Graph, HooksSeeAndChangeGradientsAsUsual) {
  const Tensor x = parameter({4, 6});
  Tensor middle, seen;
  const Formula formula = [&](const std::vector<Tensor>& all) {
    middle = (all[0] * 1).sin();
    middle.register_hook([&](const Tensor& gradient) { return (seen = gradient) * 2; });
    return rms_norm(middle, middle);
  };
  expect_like_fp64([&](auto& all) { return autocast([&] { return formula(all); }); }, formula, {x},
                   1e-5);
  backward(formula({x}).sum());
  const Tensor expected = seen;
  backward(autocast([&] { return formula({x}); }).sum());
  EXPECT_TRUE(near(seen, expected, 1e-5));
}

TEST_P(Graph, ThreadsMayShareAPendingValue) {
  const Tensor x = parameter({64, 64}), expected = x.flip(0).tanh().detach();
  for (int round = 0; round < 10; ++round) {
    const Tensor shared = autocast([&] { return x.flip(0).tanh(); });
    std::vector<Tensor> results(4);
    std::vector<std::thread> threads;
    threads.reserve(4);
    for (int i = 0; i < 4; ++i) {
      threads.emplace_back([&, i] {
        results[i] = i == 0 ? shared * 1 : autocast([&] { return (shared * 1).flip(0).flip(0); });
      });
    }
    for (std::thread& thread : threads) thread.join();
    for (const Tensor& result : results) EXPECT_TRUE(near(result, expected, 1e-6));
  }
}

TEST_P(Graph, ConvolutionsRunChannelsLastButTheProgramSeesItsOwnStrides) {
  nn::Sequential model = convnet();
  const Tensor images = randn({2, 16, 8, 8}).requires_grad_(), seed = randn({2, 64});
  const auto gradients_from = [&](const Tensor& result) {
    EXPECT_TRUE(result.is_contiguous());
    Parameters leaves = model->parameters();
    leaves.push_back(images);
    Parameters all = grad({(result.view({2, -1}) * seed).sum()}, leaves);
    for (Tensor& each : all) {
      EXPECT_TRUE(each.is_contiguous());
      each = each.view(-1);
    }
    return torch::cat(all);
  };
  const Tensor expected = gradients_from(model->forward(images));
  static int channels_last;
  channels_last = 0;
  const auto note = [](const at::RecordFunction& call) -> std::unique_ptr<at::ObserverContext> {
    if (std::string_view(call.name()) == "aten::_convolution")
      channels_last += call.inputs()[0].toTensor().stride(1) == 1 ? 1 : 0;
    return nullptr;
  };
  const auto handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(note).needsInputs(true));
  const Tensor result = autocast([&] { return model->forward(images); });
  at::removeCallback(handle);
  EXPECT_EQ(channels_last, 3);
  EXPECT_TRUE(near(gradients_from(result), expected, tolerance()));
}

TEST_P(Graph, MaxPoolingKeepsItsIndicesInTheProgramsLayout) {
  const Tensor images = exact_parameter({2, 16, 6, 6}),
               weight = torch::eye(16, device()).view({16, 16, 1, 1});
  const auto pooled = [&] {
    return torch::max_pool2d_with_indices(torch::conv2d(images, weight), 2);
  };
  const auto [expected, expected_indices] = pooled();
  const auto [values, indices] = autocast(pooled);
  EXPECT_TRUE(grad({values.sum()}, {images})[0].equal(grad({expected.sum()}, {images})[0]));
  EXPECT_TRUE(values.view(-1).equal(expected.view(-1)) &&
              indices.view(-1).equal(expected_indices.view(-1)));
}

TEST_P(Graph, ACpuPoolsFp32ImagesChannelsLastWithTheSameResults) {
  // Rounding makes ties, and the windows overlap.
  const Tensor images = randn({2, 10, 7, 9}).round().requires_grad_();
  const auto pooled = [&] { return torch::max_pool2d_with_indices(images, 3, 2, 1); };
  const auto [expected, expected_indices] = pooled();
  const auto [values, indices] = autocast([&] {
    auto both = pooled();
    const auto lazy =
        detail::autocast::expression_of<detail::autocast::graph::NodeExpression>(std::get<0>(both));
    EXPECT_EQ(lazy && lazy->node()->is_relaid, device().is_cpu());
    return both;
  });
  EXPECT_TRUE(values.view(-1).equal(expected.view(-1)));
  EXPECT_TRUE(indices.view(-1).equal(expected_indices.view(-1)));
  const Tensor gradient = grad({values.square().sum()}, {images})[0];
  EXPECT_TRUE(gradient.view(-1).equal(grad({expected.square().sum()}, {images})[0].view(-1)));
}

TEST_P(Graph, AKernelThatWasFoundWrongGivesWayToLibTorchsOps) {
  const Tensor x = parameter({4, 6}), gain = parameter({6});
  const auto run = [&] { return autocast([&] { return rms_norm(x.flip(0), gain); }) * 1; };
  run();
  for (auto& [signature, verdict] : test_context().kernel_verdicts.reached)
    verdict.is_right = false;
  const LargestTensor largest;
  const Tensor result = run();
  test_context().kernel_verdicts.reached.clear();
  EXPECT_TRUE(near(result, rms_norm(x.flip(0), gain), 1e-6));
}

}  // namespace
}  // namespace mezzo::test
