// A model that is halved after all training is being exported.
// RUN: %fixes
#include "net.h"

struct Data : torch::data::Dataset<Data> {
  torch::data::Example<> get(size_t) override { return {}; }
  std::optional<size_t> size() const override { return 0; }
};

struct FactorsImpl : nn::Module {
  explicit FactorsImpl(const Data&) {}
  nn::Embedding users = register_module("users", nn::Embedding(2, 2));
  nn::ParameterList mixes = register_module("mixes", nn::ParameterList(torch::eye(2)));
  Tensor score(Tensor ids) { return users(ids).matmul(users(ids).t()); }
  Tensor mix(Tensor x) { return x.mm(mixes[0]); }
};
TORCH_MODULE(Factors);

int main() {
  Data data;
  Factors model(data);
  optim::SGD optimizer(model->parameters(), 0.1);
  model->mix(torch::eye(2));
  // WARN: :[[@LINE-1]]:3: warning: this call of 'FactorsImpl::mix' can run in 16 bits
  model->score(torch::arange(2)).sum().backward(), optimizer.step();
  // FIX: mezzo::backward(mezzo::autocast([&] { return model->score(torch::arange(2)); }).sum())
  model->to(torch::kHalf);
  // FIX-NEXT: {{^}}  model->to(torch::kHalf);
}
