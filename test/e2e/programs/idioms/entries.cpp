// The ways into a model.
#include <torch/script.h>

#include "cases.h"

// forward() through a holder, a pointer and an object, in the middle of an expression.
namespace forward_call {
void run() {
  Mlp held;
  auto pointer = std::make_shared<MlpImpl>();
  MlpImpl object;
  SGD optimizer(held->parameters(), 0.05);
  optimizer.add_param_group(pointer->parameters());
  optimizer.add_param_group(object.parameters());
  for (const Sample& s : samples()) {
    int calls = 0;
    auto flat = held->forward((++calls, s.x)).view({-1});
    auto sum = flat.view({-1, 2}) + pointer->forward(s.x) + object.forward(s.x);
    descend(optimizer, torch::mse_loss(sum, s.y), {{"calls", calls}, {"output", rawMagnitude(sum)}});
  }
}
}  // namespace forward_call

// A model and a loss module, both called like functions.
namespace call_operator {
void run() {
  Mlp net(4, 2);
  nn::SmoothL1Loss criterion;
  SGD optimizer(net->parameters(), 0.3);
  for (const Sample& s : samples()) descend(optimizer, criterion(net(s.x), s.y));
}
}  // namespace call_operator

// No method is named forward, and one uses a parameter with no layer around it.
namespace other_methods {
struct Agent : TwoLayers {
  Tensor critic = register_parameter("critic", torch::zeros({4, 2}));

  Tensor act(const Tensor& state) { return last(first(state).tanh()); }
  Tensor judge(const Tensor& state) const { return state.matmul(critic); }
};

void run() {
  Agent agent;
  SGD optimizer(agent.parameters(), 0.15);
  for (const Sample& s : samples()) {
    descend(optimizer, torch::mse_loss(agent.act(s.x), s.y) + torch::mse_loss(agent.judge(s.x), s.y));
  }
}
}  // namespace other_methods

// The caller knows only an interface.
namespace virtual_method {
struct Predictor {
  virtual ~Predictor() = default;
  virtual Tensor predict(const Tensor& x) = 0;
};

struct Network : Predictor, TwoLayers {
  Tensor predict(const Tensor& x) override { return last(first(x).tanh()); }
};

void run() {
  Network network;
  Predictor& predictor = network;
  SGD optimizer(network.parameters(), 0.15);
  for (const Sample& s : samples()) descend(optimizer, torch::mse_loss(predictor.predict(s.x), s.y));
}
}  // namespace virtual_method

// encode() is an inner call of forward() and also an entry of its own.
namespace nested_entries {
struct Net : nn::Module {
  Mlp encoder = register_module("encoder", Mlp(4, 6));
  nn::Linear head = register_module("head", nn::Linear(6, 2));

  Tensor encode(const Tensor& x) { return encoder->forward(x); }
  Tensor forward(const Tensor& x) { return head->forward(encode(x)); }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    descend(optimizer, torch::mse_loss(net.forward(s.x), s.y), {{"code", rawMagnitude(net.encode(s.x))}});
  }
}
}  // namespace nested_entries

// The whole model is LibTorch's own container.
namespace sequential {
void run() {
  nn::Sequential stack(nn::Linear(4, 8), nn::Functional(torch::tanh), nn::Linear(8, 2));
  SGD optimizer(stack->parameters(), 0.15);
  for (const Sample& s : samples()) descend(optimizer, torch::mse_loss(stack->forward(s.x), s.y));
}
}  // namespace sequential

// The training loop itself walks a list of blocks and casts each.
namespace module_list {
void run() {
  nn::ModuleList blocks(Mlp(4, 4), Mlp(4, 4));
  SGD optimizer(blocks->parameters(), 0.1);
  for (const Sample& s : samples()) {
    auto h = s.x;
    for (size_t i = 0; i < blocks->size(); ++i) h = h + blocks[i]->as<Mlp>()->forward(h);
    descend(optimizer, torch::mse_loss(h.slice(1, 2), s.y));
  }
}
}  // namespace module_list

// The model's type is erased.
namespace any_module {
void run() {
  nn::AnyModule erased(Mlp{});
  SGD optimizer(erased.ptr()->parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto typed = erased.forward<Tensor>(s.x);
    const auto boxed = erased.any_forward(s.x).get<Tensor>();
    descend(optimizer, torch::mse_loss(typed, s.y), {{"typed", rawMagnitude(typed)}, {"boxed", rawMagnitude(boxed)}});
  }
}
}  // namespace any_module

// A TorchScript model, whose results come back in an IValue.
namespace scripted_module {
void run() {
  torch::jit::Module script("Script");
  script.register_parameter("first", (0.4 * torch::randn({4, 8})).requires_grad_(), false);
  script.register_parameter("last", (0.2 * torch::randn({8, 2})).requires_grad_(), false);
  script.define(R"(
    def forward(self, x):
        h = x.mm(self.first)
        return h.tanh().mm(self.last), h
  )");
  std::vector<Tensor> parameters;
  for (const auto& parameter : script.parameters()) parameters.push_back(parameter);
  SGD optimizer(parameters, 0.15);
  for (const Sample& s : samples()) {
    const auto results = script.forward({s.x}).toTuple();
    descend(optimizer, torch::mse_loss(results->elements()[0].toTensor(), s.y),
            {{"hidden", rawMagnitude(results->elements()[1].toTensor())}});
  }
}
}  // namespace scripted_module

// The layers belong to a class that does not derive from Module.
namespace plain_class {
struct Pipeline {
  nn::Linear first{4, 8}, last{8, 2};

  Tensor process(const Tensor& x) { return last(first(x).tanh()); }
};

void run() {
  Pipeline pipeline;
  SGD optimizer(pipeline.first->parameters(), 0.15);
  optimizer.add_param_group(pipeline.last->parameters());
  for (const Sample& s : samples()) descend(optimizer, torch::mse_loss(pipeline.process(s.x), s.y));
}
}  // namespace plain_class

// The model is a function of bare tensors.
namespace free_function {
Tensor predict(const Tensor& x, const Tensor& first, const Tensor& last) { return x.mm(first).tanh().mm(last); }

void run() {
  const auto first = (0.4 * torch::randn({4, 8})).requires_grad_();
  const auto last = (0.2 * torch::randn({8, 2})).requires_grad_();
  SGD optimizer({first, last}, 0.15);
  for (const Sample& s : samples()) {
    const auto output = predict(s.x, first, last);
    descend(optimizer, torch::mse_loss(output, s.y), {{"output", rawMagnitude(output)}});
  }
}
}  // namespace free_function

// It is a struct of tensors, which the program updates by hand.
namespace plain_tensors {
struct Net {
  std::vector<Tensor> weights{(0.4 * torch::randn({4, 8})).requires_grad_(),
                              torch::zeros({8, 2}, torch::requires_grad())};

  Tensor predict(const Tensor& x) { return x.mm(weights[0]).tanh().mm(weights[1]); }
};

void run() {
  Net net;
  for (const Sample& s : samples()) {
    const Tensor output = net.predict(s.x), loss = torch::mse_loss(output, s.y);
    loss.backward();
    report(loss, {{"grad", gradientNorm(net.weights)}, {"output", rawMagnitude(output)}});
    const torch::NoGradGuard noGrad;
    for (Tensor& weight : net.weights) {
      weight -= 0.15 * weight.grad();
      weight.grad().zero_();
    }
  }
}
}  // namespace plain_tensors

// An index chooses the rows, and none of its values reach the layer.
namespace indexed_rows {
struct Net : TwoLayers {
  Tensor forward(const Tensor& x) { return last(first(x.index({torch::arange(4, 32, torch::kLong)})).tanh()); }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) descend(optimizer, torch::mse_loss(net.forward(s.x), s.y.slice(0, 4)));
}
}  // namespace indexed_rows

// One vector holds an activation and a parameter.
namespace returned_parameter {
struct Net : TwoLayers {
  Tensor spread = register_parameter("spread", torch::ones({2}));

  std::vector<Tensor> forward(const Tensor& x) { return {last(first(x).tanh()), spread}; }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.1);
  for (const Sample& s : samples()) {
    const auto results = net.forward(s.x);
    descend(optimizer, ((results[0] - s.y).square() * torch::exp(-results[1]) + results[1] + 2).mean(),
            {{"spread", rawMagnitude(results[1])}});
  }
}
}  // namespace returned_parameter

// A comment opts out the one layer whose input is beyond fp16.
namespace opted_out {
struct Net : TwoLayers {
  // mezzo: fp32
  Tensor embed(const Tensor& huge) { return (first(huge) * 1e-6).tanh(); }

  Tensor forward(const Tensor& huge) { return last(embed(huge)); }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) descend(optimizer, torch::mse_loss(net.forward(s.x * 1e6), s.y));
}
}  // namespace opted_out

// One piece of text calls two models with different result types.
namespace templates {
struct WithHidden : TwoLayers {
  std::pair<Tensor, Tensor> forward(const Tensor& x) {
    auto h = first(x);
    return {last(h.tanh()), h};
  }
};

Tensor outputOf(const Tensor& result) { return result; }
Tensor outputOf(const std::pair<Tensor, Tensor>& result) { return result.first; }

template <class Model>
void fit(Model&& model) {
  SGD optimizer(model->parameters(), 0.15);
  for (const Sample& s : samples()) {
    const Tensor output = outputOf(model->forward(s.x));
    descend(optimizer, torch::mse_loss(output, s.y), {{"output", rawMagnitude(output)}});
  }
}

void run() {
  fit(Mlp());
  fit(std::make_shared<WithHidden>());
}
}  // namespace templates

// The layers are called from a generic lambda and from a std::function.
namespace lambdas {
void run() {
  TwoLayers layers;
  const auto embed = [&](const auto& x) { return layers.first(x).tanh(); };
  const std::function<Tensor(const Tensor&)> finish = [&layers](const Tensor& h) { return layers.last(h); };
  SGD optimizer(layers.parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto output = finish(embed(s.x));
    descend(optimizer, torch::mse_loss(output, s.y), {{"output", rawMagnitude(output)}});
  }
}
}  // namespace lambdas

// LibTorch's names are hidden by aliases, and the short names of mezzo's calls are taken.
namespace aliases {
using namespace torch;
using Value = Tensor;
using Solver = optim::SGD;
constexpr double step = 0.15;

void run() {
  Mlp autocast;
  Solver backward(autocast->parameters(), step);
  for (const Sample& s : samples()) {
    const Value cost = mse_loss(autocast(s.x), s.y);
    backward.zero_grad();
    cost.backward();
    backward.step();
    report(cost, {{"grad", gradientNorm(autocast->parameters())}});
  }
}
}  // namespace aliases

// The calls to convert are the arguments of a macro.
namespace macro_arguments {
#define COUNTED(counter, statement) \
  do {                              \
    statement;                      \
    ++(counter);                    \
  } while (false)

void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15);
  for (const Sample& s : samples()) {
    int statements = 0;
    Tensor loss;
    optimizer.zero_grad();
    COUNTED(statements, loss = torch::mse_loss(net->forward(s.x), s.y));
    COUNTED(statements, loss.backward());
    COUNTED(statements, optimizer.step());
    report(loss, {{"grad", gradientNorm(net->parameters())}, {"statements", statements}});
  }
}
}  // namespace macro_arguments

int main(int argc, char** argv) {
  const std::string name = chosenCase(argc, argv);
  if (name == "forward_call") forward_call::run();
  if (name == "call_operator") call_operator::run();
  if (name == "other_methods") other_methods::run();
  if (name == "virtual_method") virtual_method::run();
  if (name == "nested_entries") nested_entries::run();
  if (name == "sequential") sequential::run();
  if (name == "module_list") module_list::run();
  if (name == "any_module") any_module::run();
  if (name == "scripted_module") scripted_module::run();
  if (name == "plain_class") plain_class::run();
  if (name == "free_function") free_function::run();
  if (name == "plain_tensors") plain_tensors::run();
  if (name == "indexed_rows") indexed_rows::run();
  if (name == "returned_parameter") returned_parameter::run();
  if (name == "opted_out") opted_out::run();
  if (name == "templates") templates::run();
  if (name == "lambdas") lambdas::run();
  if (name == "aliases") aliases::run();
  if (name == "macro_arguments") macro_arguments::run();
}
