// Calls that a lambda would break or change, and calls that are hard to find the parts of.
#include <cstring>
#include <memory>

#include "cases.h"

// In an instantiation, Clang only guesses where `->` is written.
namespace pointer_in_template {
template <class Real>
Real fit(Mlp net, const std::shared_ptr<torch::optim::Optimizer>& solver, const Sample& s) {
  const Tensor loss = torch::mse_loss(net->forward(s.x), s.y);
  solver->zero_grad();
  loss.backward();
  solver->step();
  report(loss, {{"output", net->forward(s.x).abs().mean().item<double>()}});
  return loss.item<Real>();
}

void run() {
  Mlp net;
  const auto solver = std::make_shared<SGD>(net->parameters(), 0.15);
  for (const Sample& s : samples()) fit<float>(net, solver, s);
}
}  // namespace pointer_in_template

// GCC cannot capture an array of two variable lengths.
namespace variable_array {
void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15);
  for (const Sample& s : samples()) {
    const int64_t rows = s.x.size(0), columns = s.x.size(1);
    float cells[rows][columns];  // NOLINT(clang-diagnostic-vla-cxx-extension)
    std::memcpy(&cells[0][0], s.x.cpu().data_ptr(), sizeof cells);
    descend(optimizer, torch::mse_loss(net(torch::from_blob(&cells[0][0], {rows, columns}).to(s.x.device())), s.y));
  }
}
}  // namespace variable_array

// Neither a bit-field nor a binding to one can be captured by reference.
namespace bit_fields {
struct Options {
  int gain : 4;
};

struct Net : TwoLayers {
  struct Flagged {
    Tensor value;
    int flags : 3;
  };
  struct Halves {
    Tensor values[2];
  };
  struct Tagged {
    Tensor value;
    union {
      int count;
      float share;
    };
  };

  Tensor scaled(const Tensor& x, const int& gain) { return last(first(x).tanh()) * gain; }
  Flagged flagged(const Tensor& x) { return {last(first(x).tanh()), 1}; }
  Halves halves(const Tensor& x) { return {{first(x), last(first(x).tanh())}}; }
  Tagged tagged(const Tensor& x) { return {last(first(x).tanh()), {2}}; }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  Options options{2};
  const auto& [gain] = options;
  for (const Sample& s : samples()) {
    const Tensor flagged = net.flagged(s.x).value, half = net.halves(s.x).values[1], tagged = net.tagged(s.x).value;
    const Tensor sum = net.scaled(s.x, options.gain) + net.scaled(s.x, gain) + flagged + half + tagged;
    descend(optimizer, torch::mse_loss(sum / 7, s.y),
            {{"flagged", rawMagnitude(flagged)}, {"half", rawMagnitude(half)}, {"tagged", rawMagnitude(tagged)}});
  }
}
}  // namespace bit_fields

// The model is told who calls it.
namespace caller_name {
struct Net : TwoLayers {
  size_t letters = 0;

  Tensor forward(const Tensor& x, const char* caller = __builtin_FUNCTION()) {
    letters += std::strlen(caller);
    return last(first(x).tanh());
  }
  void fill(const Tensor& x, const char* caller, Tensor& output) { output = forward(x, caller); }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    Tensor filled;
    net.fill(s.x, __func__, filled);
    const Tensor sum = filled + net.forward(s.x, __func__) + net.forward(s.x);
    descend(optimizer, torch::mse_loss(sum / 3, s.y), {{"letters", net.letters}, {"filled", rawMagnitude(filled)}});
  }
}
}  // namespace caller_name

int main(int argc, char** argv) {
  const std::string name = chosenCase(argc, argv);
  if (name == "pointer_in_template") pointer_in_template::run();
  if (name == "variable_array") variable_array::run();
  if (name == "bit_fields") bit_fields::run();
  if (name == "caller_name") caller_name::run();
}
