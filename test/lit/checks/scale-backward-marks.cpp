// Outside regions, the uses of a 16-bit parameter are marked.
// RUN: %fixes
#include "net.h"

struct Model : nn::Module {
  nn::Linear fc = register_module("fc", nn::Linear(2, 2));
  Tensor gain = register_parameter("gain", torch::ones({2}));
  Tensor kept;
  Model() { nn::init::zeros_(fc->bias); }
  // FIX: Model() { nn::init::zeros_(fc->bias); }
  Tensor forward(Tensor x) { return fc(x) * gain; }
  // FIX-NEXT: { return fc(x) * gain; }
  Tensor peek(Tensor x) { return fc(x) * *gain.data_ptr<float>(); }
  // FIX-NEXT: { return fc(x) * *mezzo::weight(gain).data_ptr<float>(); }
  Tensor keep(Tensor x) { kept = gain.t() * 2; return fc(x) * gain; }
  // FIX-NEXT: { kept = mezzo::weight(gain).t() * 2; return fc(x) * gain; }
  std::vector<Tensor> both(Tensor x) { return {fc(x), gain}; }
  Tensor penalty() { return gain.pow(2).sum(); }
  // FIX: { return mezzo::weight(gain).pow(2).sum(); }
};

void follow(Tensor& average, const Tensor& weight) { average.mul_(0.99).add_(weight, 0.01); }
// WARN: :[[@LINE-1]]:78: warning: a parameter must be whole and fp32 here; wrap it in 'mezzo::weight' [mezzo-scale-backward]
// FIX: { average.mul_(0.99).add_(mezzo::weight(weight), 0.01); }

void train(Tensor x, Tensor average) {
  Model model;
  model.to(torch::kHalf);
  optim::SGD optimizer(model.parameters(), 0.1);
  auto results = model.both(x);
  results[0].squeeze().exp();
  // FIX: {{^}}  results[0].squeeze().exp();
  (model.forward(x).sum() + model.peek(x) + model.keep(x) + model.penalty()).backward();
  int64_t count = 0;
  torch::serialize::OutputArchive archive;
  for (auto& p : model.parameters()) {
    count += p.numel();
    // FIX: count += p.numel();
    p.grad().clamp_(-1, 1);
    // FIX-NEXT: p.grad().clamp_(-1, 1);
    follow(average, p);
    archive.write("p", torch::zeros(p.sizes(), p.options())), archive.write("q", p);
    // FIX: torch::zeros(p.sizes(), mezzo::weight(p).options())), archive.write("q", mezzo::weight(p));
  }
  optimizer.step();
  model.fc->weight.data().clamp_(-1, 1);
  // FIX: mezzo::weight(model.fc->weight).data().clamp_(-1, 1);
  for (auto& item : model.named_parameters()) std::cout << item.key() << item.value();
  // FIX-NEXT: << mezzo::weight(item.value());
  auto flat = nn::utils::parameters_to_vector(model.parameters());
  // FIX-NEXT: parameters_to_vector(mezzo::weights(model.parameters()));
  nn::utils::vector_to_parameters(flat, model.parameters());
  // FIX-NEXT: vector_to_parameters(flat, model.parameters());
  Tensor& same = model.gain.zero_();
  // FIX-NEXT: Tensor& same = model.gain.zero_();
}
