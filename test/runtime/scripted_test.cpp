#include <torch/csrc/jit/frontend/resolver.h>
#include <torch/script.h>

#include "twins.h"

namespace mezzo::test {
namespace {

class Scripted : public OnDevice {
 protected:
  static torch::jit::Module make() {
    torch::manual_seed(1);
    torch::jit::Module module("Net");
    for (const char* name : {"first", "second", "third"}) {
      module.register_parameter(name, (randn({4, 4}) / 2).requires_grad_(), /*is_buffer=*/false);
    }
    module.register_parameter("bias", parameter({4}), /*is_buffer=*/false);
    module.define(R"(
def forward(self, x):
    h = torch.tanh(torch.linear(x, self.first, self.bias))
    h = torch.gelu(torch.mm(h, self.second)) * torch.sigmoid(h) + x
    h = torch.layer_norm(torch.matmul(h, self.third), [4], self.bias)
    return torch.softmax(h, 1), torch.mm(h, self.first)
)");
    return module;
  }

  static std::vector<Tensor> parameters(const torch::jit::Module& module) {
    const auto list = module.parameters();
    std::vector<Tensor> all;
    for (const Tensor& p : list) all.push_back(p);
    return all;
  }

  static Tensor loss_of(const c10::IValue& outputs) {
    const auto& both = outputs.toTupleRef().elements();
    return both[0].toTensor().square().mean() + both[1].toTensor().sin().mean();
  }

  static Tensor gradients_of(const torch::jit::Module& module) {
    std::vector<Tensor> gradients;
    for (const Tensor& p : module.parameters()) gradients.push_back(p.grad());
    return flat(gradients);
  }
};
MEZZO_TEST_EVERYWHERE(Scripted);

// After a few calls the executor differentiates the graph itself, for the types that it has seen.
TEST_P(Scripted, TrainsLikeFp32WhereverItWasWarmedUp) {
  for (const int calls_outside : {0, 1, 4}) {
    torch::jit::Module original = make(), module = make();
    optim::SGD reference(parameters(original), 0.05), optimizer(parameters(module), 0.05);
    const Tensor x = randn({8, 4});
    for (int call = 0; call < 10; ++call) {
      SCOPED_TRACE(testing::Message() << calls_outside << " calls outside, call " << call);
      reference.zero_grad();
      optimizer.zero_grad();
      loss_of(original.forward({x})).backward();
      if (call < calls_outside || call == 9) {
        backward(loss_of(module.forward({x})));
      } else {
        const Tensor loss = loss_of(autocast([&] {
          c10::IValue outputs = module.forward({x});
          EXPECT_EQ(outputs.toTupleRef().elements()[1].toTensor().scalar_type(), low());
          return outputs;
        }));
        call % 2 == 0 ? backward(loss) : checked_backward(loss);
      }
      ASSERT_TRUE(near(gradients_of(module), gradients_of(original), 2 * tolerance()));
      reference.step();
      ASSERT_TRUE(step(optimizer));
    }
  }
}

/// Only Python and the loader of saved modules know the name `fork`.
struct ForkResolver : torch::jit::NativeResolver {
  std::shared_ptr<torch::jit::SugaredValue> resolveValue(
      const std::string& name, torch::jit::GraphFunction& function,
      const torch::jit::SourceRange& place) override {
    if (name == "fork") return torch::jit::SpecialFormValue::create(c10::prim::fork);
    return NativeResolver::resolveValue(name, function, place);
  }
};

// The forked call runs on a thread of LibTorch's, and so may what follows the wait.
TEST_P(Scripted, ForksWith16BitTensors) {
  torch::jit::Module module = make();
  module.define(R"(
def branch(self, h):
    return torch.linear(h, self.second, self.bias)

def forked(self, x):
    h = torch.mm(x, self.first)
    later = fork(self.branch, h)
    beside = torch.mm(h, self.third)
    return torch.mm(beside, self.first) + torch.mm(torch.wait(later), self.third)
)",
                std::make_shared<ForkResolver>());
  const Tensor x = randn({8, 4});
  const Tensor wanted = module.run_method("forked", x).toTensor();
  for (int call = 0; call < 5; ++call) {
    const Tensor got = autocast([&] { return module.run_method("forked", x); }).toTensor();
    EXPECT_EQ(got.scalar_type(), torch::kFloat);
    EXPECT_FALSE(got.equal(wanted));
    EXPECT_TRUE(near(got, wanted, 2 * tolerance()));
  }
}

}  // namespace
}  // namespace mezzo::test
