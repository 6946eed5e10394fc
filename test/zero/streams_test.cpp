// A model that runs part of its work on a second stream. On the CPU that part runs in line.
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "on_ranks.h"
#include "torch_compat/streams.h"

namespace mezzo::test::zero {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

/// Keeps the current stream busy for far longer than the rest of a pass takes. Two threads do all
/// of this sum, so the other streams go on beside it.
void hold_up(torch::Device device) {
  if (!device.is_cpu()) torch::zeros({1 << 19, 2}, device).cumsum(0);
}

c10::Stream another_stream(torch::Device device) {
  if (device.is_cpu()) return detail::compat::current_stream(device);
  return c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device, false);
}

/// The identity, with a late gradient.
struct Late : torch::autograd::Function<Late> {
  static Tensor forward(AutogradContext* /*context*/, const Tensor& x) { return x.clone(); }

  static variable_list backward(AutogradContext* /*context*/, const variable_list& gradients) {
    hold_up(gradients[0].device());
    return {gradients[0].clone()};
  }
};

/// The second stream reads its weight late, while the first goes through several others that could
/// take that memory. In backward nothing makes the first wait for the second's gradient.
struct TwoStreams : nn::Module {
  Tensor forward(const Tensor& x) {
    const c10::Stream first = detail::compat::current_stream(x.device());
    if (!second) second = another_stream(x.device());
    // At stage 3 this gathers it, into memory of the first stream's.
    beside.detach().sum();
    Tensor aside;
    detail::compat::wait_for_stream(*second, first);
    detail::compat::record_stream(x, *second);
    {
      const c10::StreamGuard on_second(*second);
      hold_up(x.device());
      aside = Late::apply(x.detach().mm(beside).tanh());
    }
    const Tensor ahead = layers->forward(x);
    detail::compat::wait_for_stream(first, *second);
    detail::compat::record_stream(aside, first);
    return ahead + aside;
  }

  Tensor beside = register_parameter("beside", 0.3 * torch::randn({kWidth, kWidth}));
  nn::Sequential layers = register_module("layers", deep_layers(3, kWidth));
  std::optional<c10::Stream> second;
};

class Streams : public OnRanks {};

TEST_P(Streams, ABranchOnASecondStreamTrainsAsInLibTorch) {
  make_middle = [] { return nn::Sequential(std::make_shared<TwoStreams>()); };
  start();
  train_both(0, 4);
  EXPECT_TRUE(followed());
}

MEZZO_TEST_EACH_LAYOUT(Streams, "converted", "engine");

}  // namespace
}  // namespace mezzo::test::zero
