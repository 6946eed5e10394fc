// A workload's training in plain fp32. The benchmark converts a copy of this file with mezzo-tidy.
// Usage: plain step|pass STEPS_PER_SAMPLE WORKLOAD...
// A pass is forward and backward with no update.
#include <torch/torch.h>

#include "workloads.h"

struct HandBack : torch::autograd::Node {
  torch::autograd::variable_list apply(torch::autograd::variable_list&& /*seeds*/) override {
    return std::move(gradients);
  }

  torch::autograd::variable_list gradients;
};

// LibTorch has held its nodes by both kinds of pointer.
template <class Node>
auto makeNode() {
  if constexpr (std::is_base_of_v<c10::intrusive_ptr_target, Node>) {
    return c10::make_intrusive<Node>();
  } else {
    return std::make_shared<Node>();
  }
}

// mezzo unscales at the end of backward. To time that alone, this loss takes the parameters' gradients, and its
// backward hands them back with no copy.
torch::Tensor lossThatHandsBack(const std::vector<torch::Tensor>& parameters) {
  const auto node = makeNode<HandBack>();
  node->set_next_edges(torch::autograd::collect_next_edges(parameters));
  for (const auto& parameter : parameters) node->gradients.push_back(std::move(parameter.mutable_grad()));
  auto loss = torch::zeros({}, kDevice);
  torch::autograd::create_gradient_edge(loss, node);
  return loss;
}

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  const bool updates = std::string(argv[1]) == "step";
  chooseDevice(0);
  const double idle = peakGiB();

  torch::manual_seed(0);
  Workload work = workloadOf({argv + 3, argv + argc});
  work.model->to(kDevice);
  const auto parameters = work.model->parameters();
  torch::optim::AdamW optimizer(parameters, torch::optim::AdamWOptions(1e-4));

  torch::Tensor loss;
  const auto update = [&](double limit) {
    nn::utils::clip_grad_norm_(parameters, limit);
    optimizer.step();
  };
  const auto step = [&] {
    optimizer.zero_grad();
    loss = torch::cross_entropy_loss(work.model->forward(work.inputs).flatten(0, -2), work.targets);
    loss.backward();
    if (updates) update(1.0);
  };
  const Timing timing = timeSteps(step, std::stoi(argv[2]));
  const double peak = peakGiB();
  const auto lastLoss = loss.item<double>();
  traceIfAsked(step);
  const double updateAlone = updateMilliseconds([&](double limit) {
    lossThatHandsBack(parameters).backward();
    update(limit);
  });
  report(timing, updateAlone, idle, peak, lastLoss);
}
