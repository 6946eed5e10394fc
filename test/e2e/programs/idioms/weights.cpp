// Evaluation, checkpoints, and weights and buffers that change with no step.
#include <sstream>

#include "cases.h"

// A validation pass with no gradients follows each update.
namespace evaluation {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15);
  const Sample held = samples(1)[0];
  double validation = 0;
  for (const Sample& s : samples()) {
    net->train();
    descend(optimizer, torch::mse_loss(net->forward(s.x), s.y), {{"validation", validation}});
    net->eval();
    torch::NoGradGuard noGrad;
    validation = rawMagnitude(net->forward(held.x) - held.y);
  }
}
}  // namespace evaluation

// Before any update, a rollout's probabilities must equal the learner's, and sum to one.
namespace probability_ratio {
struct Policy : TwoLayers {
  Tensor logProbabilities(const Tensor& x) { return (3 * last(first(x).tanh())).log_softmax(1); }
};

void run() {
  Policy policy;
  SGD optimizer(policy.parameters(), 0.05);
  for (const Sample& s : samples()) {
    Tensor rollout;
    {
      torch::NoGradGuard noGrad;
      rollout = policy.logProbabilities(s.x);
    }
    const auto current = policy.logProbabilities(s.x);
    const auto ratio = (current - rollout).exp();
    descend(optimizer, torch::nll_loss(current, s.labels()),
            {{"off_ratios", ((ratio - 1).abs() > 1e-5).sum().item<double>()},
             {"off_sums", ((current.exp().sum(1) - 1).abs() > 1e-5).sum().item<double>()}});
  }
}
}  // namespace probability_ratio

// A method feeds the model its own choices. Once trained, it counts upwards.
namespace generation_loop {
struct Counter : nn::Module {
  nn::Embedding tokens = register_module("tokens", nn::Embedding(4, 8));
  nn::Linear head = register_module("head", nn::Linear(8, 4));

  Tensor forward(const Tensor& ids) { return head(tokens(ids)); }

  Tensor generate(int length) {
    torch::NoGradGuard noGrad;
    auto ids = torch::zeros({1}, torch::kLong);
    while (ids.size(0) < length) ids = torch::cat({ids, forward(ids).slice(0, -1).argmax(1)});
    return ids;
  }
};

void run() {
  Counter counter;
  SGD optimizer(counter.parameters(), 0.3);
  for (int step = 0; step < 50; ++step) {
    const auto ids = torch::randint(4, {32}, torch::kLong);
    const auto next = torch::where(torch::rand({32}) < 0.25, ids, (ids + 1) % 4);
    descend(optimizer, torch::cross_entropy_loss(counter.forward(ids), next),
            {{"in_order", counter.generate(6).eq(torch::arange(6) % 4).all().item<double>()}});
  }
}
}  // namespace generation_loop

// Training goes back to a saved file, which must hold the exact fp32 weights.
namespace model_checkpoint {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15);
  Tensor saved;
  double lostOnDisk = 0, lostOnLoad = 0;
  for (const Sample& s : samples(60)) {
    if (s.step == 20) {
      torch::save(net, "net.pt");
      saved = net->last->weight.detach().clone();
      torch::serialize::InputArchive archive, layer;
      archive.load_from("net.pt");
      archive.read("last", layer);
      Tensor stored;
      layer.read("weight", stored);
      lostOnDisk = std::abs(rawMagnitude(stored) - rawMagnitude(saved));
    }
    if (s.step == 30) {
      torch::load(net, "net.pt");
      lostOnLoad = magnitude(net->last->weight - saved);
    }
    descend(optimizer, torch::mse_loss(net(s.x), s.y), {{"lost_on_disk", lostOnDisk}, {"lost_on_load", lostOnLoad}});
  }
}
}  // namespace model_checkpoint

// A new optimizer takes over from a saved one, momentum included.
namespace optimizer_checkpoint {
Tensor momentumOf(SGD& optimizer, const Tensor& parameter) {
  auto& state = *optimizer.state().at(parameter.unsafeGetTensorImpl());
  return static_cast<torch::optim::SGDParamState&>(state).momentum_buffer();
}

void run() {
  Mlp net;
  const auto options = torch::optim::SGDOptions(0.1).momentum(0.5);
  SGD before(net->parameters(), options), after(net->parameters(), options);
  for (const Sample& s : samples(25)) descend(before, torch::mse_loss(net(s.x), s.y), {{"lost", 0}});
  torch::save(before, "optimizer.pt");
  torch::load(after, "optimizer.pt");
  const double lost = rawMagnitude(momentumOf(after, net->last->weight) - momentumOf(before, net->last->weight));
  for (const Sample& s : samples(25)) descend(after, torch::mse_loss(net(s.x), s.y), {{"lost", lost}});
}
}  // namespace optimizer_checkpoint

// A second model is a slow average of the first, in steps that 16 bits would round away.
namespace moving_average {
void run() {
  Mlp net, average;
  SGD optimizer(net->parameters(), 0.15);
  const auto start = average->last->weight.detach().clone();
  for (const Sample& s : samples(80)) {
    descend(optimizer, torch::mse_loss(net(s.x), s.y),
            {{"crept", magnitude(average->last->weight - start)}, {"output", magnitude(average(s.x))}});
    torch::NoGradGuard noGrad;
    const auto from = net->parameters(), to = average->parameters();
    for (size_t i = 0; i < to.size(); ++i) to[i].mul_(0.9999).add_(from[i], 0.0001);
  }
}
}  // namespace moving_average

// A copy of the model is refreshed through a stream, and must then give the same answers.
namespace target_network {
void run() {
  Mlp online, target;
  SGD optimizer(online->parameters(), 0.15);
  double stale = 0;
  for (const Sample& s : samples()) {
    if (s.step % 5 == 4) {
      std::stringstream stream;
      torch::save(online, stream);
      torch::load(target, stream);
      torch::NoGradGuard noGrad;
      stale = magnitude(target(s.x) - online(s.x));
    }
    descend(optimizer, torch::mse_loss(online(s.x), s.y), {{"stale", stale}, {"target", magnitude(target(s.x))}});
  }
}
}  // namespace target_network

// Weights are clamped after each step by routes that bump no version counter.
namespace clamped_weights {
void run() {
  nn::Linear net(4, 2);
  SGD optimizer(net->parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto output = net(s.x);
    descend(optimizer, torch::mse_loss(output, s.y), {{"output", magnitude(output)}});
    net->weight.data()[0].clamp_(-0.5, 0.5);
    float* weights = net->weight.data_ptr<float>();
    for (int i = 4; i < 8; ++i) weights[i] = std::clamp(weights[i], -0.5F, 0.5F);
  }
}
}  // namespace clamped_weights

// The first forward pass rescales a layer from its own output, and then uses it again.
namespace written_in_forward {
struct Net : TwoLayers {
  Tensor gain = register_parameter("gain", torch::ones({8}));
  double spread = 0;

  Tensor forward(const Tensor& x) {
    if (spread == 0) {
      torch::NoGradGuard noGrad;
      first->weight.mul_(1 / first(x).std());
      spread = first(x).std().item<double>();
      gain.set_data(first(x).abs().amax(0) * 0.25);
    }
    return last((gain * first(x)).tanh());
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto loss = torch::mse_loss(net.forward(s.x), s.y);
    descend(optimizer, loss, {{"spread", net.spread}, {"gain", rawMagnitude(net.gain)}});
  }
}
}  // namespace written_in_forward

// Buffers of indices and of flags keep their types and values.
namespace integer_buffers {
struct Net : TwoLayers {
  Tensor order = register_buffer("order", torch::arange(4096, 4104).flip(0));
  Tensor muted = register_buffer("muted", torch::arange(8) == 0);

  Tensor forward(const Tensor& x) { return last(first(x).index_select(1, order - 4096).masked_fill(muted, 0).tanh()); }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    descend(optimizer, torch::mse_loss(net.forward(s.x), s.y), {{"odd", net.order.data_ptr<int64_t>()[0] % 2}});
  }
}
}  // namespace integer_buffers

// One batch is beyond fp16. The norm's running statistics must come out of it finite.
namespace batch_norm_overflow {
struct Net : TwoLayers {
  nn::BatchNorm1d norm = register_module("norm", nn::BatchNorm1d(nn::BatchNorm1dOptions(8).momentum(0.7)));

  Tensor forward(const Tensor& x) { return last(norm(first(x)).tanh()); }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples(60)) {
    const auto loss = torch::mse_loss(net.forward(s.step == 10 ? 1e6 * s.x : s.x), s.y);
    descend(optimizer, loss,
            {{"mean", rawMagnitude(net.norm->running_mean)}, {"variance", rawMagnitude(net.norm->running_var)}});
  }
}
}  // namespace batch_norm_overflow

// The same batch meets a statistic of the model's own, whose ordinary sums are beyond fp16 too.
namespace own_statistics {
struct Net : TwoLayers {
  Tensor level = register_buffer("level", torch::zeros({8}));

  Tensor forward(const Tensor& x) {
    const auto h = first(x);
    level.copy_(0.5 * level + 0.5 * (8000 * h.detach().relu()).sum(0));
    return last(h.tanh());
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples(60)) {
    const auto loss = torch::mse_loss(net.forward(s.step == 10 ? 1e7 * s.x : s.x), s.y);
    descend(optimizer, loss, {{"level", rawMagnitude(net.level)}});
  }
}
}  // namespace own_statistics

int main(int argc, char** argv) {
  const std::string name = chosenCase(argc, argv);
  if (name == "evaluation") evaluation::run();
  if (name == "probability_ratio") probability_ratio::run();
  if (name == "generation_loop") generation_loop::run();
  if (name == "model_checkpoint") model_checkpoint::run();
  if (name == "optimizer_checkpoint") optimizer_checkpoint::run();
  if (name == "moving_average") moving_average::run();
  if (name == "target_network") target_network::run();
  if (name == "clamped_weights") clamped_weights::run();
  if (name == "written_in_forward") written_in_forward::run();
  if (name == "integer_buffers") integer_buffers::run();
  if (name == "batch_norm_overflow") batch_norm_overflow::run();
  if (name == "own_statistics") own_statistics::run();
}
