// RUN: %inputs && %tidy '--checks=-*,mezzo-dtype-mismatch' %s -- %flags | grep -E '(will throw|note)' | FileCheck %s --check-prefix=WARN --implicit-check-not='will throw'
#include "net.h"

struct Model : nn::Module {
  nn::Linear fc{nullptr};
  nn::LayerNorm norm{nullptr};
  Tensor weight, table = torch::ones({2, 2});
  Model() {
    fc = register_module("fc", nn::Linear(2, 2));
    norm = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({2})));
    weight = register_parameter("weight", torch::ones({2, 2}));
  }
  Tensor promoted(Tensor x) { return norm(fc(x) + torch::zeros({2})); }
  // WARN: :[[@LINE-1]]:38: warning: 'LayerNorm' will throw: its weights are Half, but its input is Float [mezzo-dtype-mismatch]
  // WARN-NEXT: :[[@LINE-2]]:51: note: 'zeros' makes a Float tensor here
  // WARN-NEXT: :[[@LINE-3]]:43: note: '+' promotes its other operands to Float here
  // WARN-NEXT: note: the weights become Half here
  Tensor unregistered() { return weight.mm(table); }
  // WARN: :[[@LINE-1]]:34: warning: 'mm' will throw: its operands are Half and Float
  float raw(Tensor x) { return *fc(x).data_ptr<float>(); }
  // WARN: :[[@LINE-1]]:33: warning: 'data_ptr' will throw: it reads a Half tensor as Float
};

struct Trainer {
  nn::Linear layer;
  Tensor sample;
  void run() { layer(sample); }
  // WARN: :[[@LINE-1]]:16: warning: 'Linear' will throw
  // WARN-NEXT: note: 'rand' makes a Float tensor here
  // WARN-NEXT: note: it is stored here
};

struct Points : torch::data::Dataset<Points> {
  torch::data::Example<> get(size_t) override { return {torch::ones({2}, torch::kDouble), torch::ones({1})}; }
  std::optional<size_t> size() const override { return 1; }
};

nn::Linear make_layer() { return nn::Linear(2, 2); }
std::tuple<Tensor, Tensor> make_pair() { return {torch::ones({2}), torch::ones({2}, torch::kHalf)}; }

int main() {
  const auto half = torch::ones({2}, torch::TensorOptions().dtype(torch::kHalf).device(torch::kCPU));
  Model model;
  model.to(torch::kHalf);
  model.promoted(half), model.unregistered(), model.raw(half);

  nn::Linear narrow = make_layer(), wide = make_layer();
  narrow(torch::ones({2}));
  narrow->to(torch::kHalf);
  Trainer{narrow, torch::rand({2})}.run();
  wide(torch::ones({2})), narrow(half);
  wide(half);
  // WARN: :[[@LINE-1]]:3: warning: 'Linear' will throw: its weights are Float, but its input is Half

  auto [first, second] = make_pair();
  narrow(second);
  narrow(first);
  // WARN: :[[@LINE-1]]:3: warning: 'Linear' will throw
  std::map<std::string, Tensor> batch{{"x", first}, {"y", second}};
  narrow(batch.at("y"));
  narrow(batch["x"]);
  // WARN: :[[@LINE-1]]:3: warning: 'Linear' will throw
  auto loader = torch::data::make_data_loader(Points().map(torch::data::transforms::Stack<>()), 1);
  for (auto& example : *loader) wide(example.data);
  // WARN: :[[@LINE-1]]:33: warning: 'Linear' will throw: its weights are Float, but its input is Double
  const auto later = [&] { return torch::binary_cross_entropy(narrow(half).sigmoid(), first); };
  // WARN: :[[@LINE-1]]:63: warning: 'binary_cross_entropy' will throw
  later();
}
