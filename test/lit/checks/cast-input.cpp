// Under Style=casts each op gets the cast that a region would give it.
// RUN: %casts
#include "net.h"

struct Batch { Tensor tokens, features, labels; };

struct BlockImpl : nn::Module {
  nn::Linear fc = register_module("fc", nn::Linear(2, 2));
  Tensor forward(Tensor x) { return x + fc(x).relu(); }
  // FIX: { return x + fc(x).relu(); }
};
TORCH_MODULE(Block);

struct Model : nn::Module {
  nn::Embedding table = register_module("table", nn::Embedding(4, 2));
  nn::Linear mix = register_module("mix", nn::Linear(2, 2));
  nn::MultiheadAttention attention = register_module("attention", nn::MultiheadAttention(2, 1));
  nn::ModuleList blocks = register_module("blocks", nn::ModuleList(Block(), Block()));
  nn::Sequential stack = register_module("stack", nn::Sequential(Block(), nn::Linear(2, 2)));
  Tensor spread = register_parameter("spread", torch::ones({2}));

  Tensor forward(const Batch& batch, Tensor mask) {
    auto h = table(batch.tokens) + mix(batch.features);
    // WARN: :[[@LINE-1]]:40: warning: this input may be fp32, but it meets 16-bit weights; wrap it in 'mezzo::lower' [mezzo-cast-input]
    // FIX: auto h = table(batch.tokens) + mix(mezzo::lower(batch.features));
    h = h + torch::randn({2});
    // WARN: :[[@LINE-1]]:13: warning: this fp32 tensor promotes the activations {{.*}} [mezzo-factory-dtype]
    // FIX-NEXT: h = h + mezzo::lower(torch::randn({2}));
    for (auto& block : *blocks) h = block->as<Block>()->forward(h);
    // FIX-NEXT: h = block->as<Block>()->forward(h);
    h = std::get<0>(attention(h, h, h, Tensor(), false, mask));
    // FIX-NEXT: attention(h, h, h, Tensor(), false, mezzo::saturate(mask))
    auto sums = torch::zeros({2, 2}).index_add_(0, batch.labels, h);
    // FIX-NEXT: torch::zeros({2, 2}).index_add_(0, batch.labels, mezzo::upcast(h));
    const auto& same = h;
    sums += same.exp() + torch::zeros({2}, h.options());
    // FIX: sums += mezzo::upcast(same).exp() + mezzo::upcast(torch::zeros({2}, h.options()));
    auto weights = (h + 1e-8).log() * spread.exp();
    // FIX-NEXT: (mezzo::upcast(h) + 1e-8).log() * mezzo::upcast(spread).exp();
    return stack->forward(weights.mm(sums));
    // FIX-NEXT: return stack->forward(mezzo::lower(weights).mm(mezzo::lower(sums)));
  }
};

int main() {
  Model model;
  std::vector<Tensor> decayed;
  for (auto& item : model.named_parameters()) decayed.push_back(item.value());
  optim::SGD optimizer(decayed, 0.1);
  // FIX: mezzo::lower_weights(model);
  const Batch batch{torch::zeros({2}, torch::kLong), torch::ones({2, 2}), torch::zeros({2}, torch::kLong)};
  torch::cross_entropy_loss(model.forward(batch, torch::zeros({2, 2})), batch.labels).backward();
  // FIX: torch::cross_entropy_loss(mezzo::upcast(model.forward(batch, torch::zeros({2, 2}))), batch.labels)
  optimizer.step();
  Net teacher;
  teacher(batch.features);
  // WARN: :[[@LINE-1]]:3: warning: explicit casts cannot serve this call of 'NetImpl::forward'; wrap it in 'mezzo::autocast'
  // WARN-NEXT: note: these weights are not known to be 16-bit
  // FIX: mezzo::autocast([&] { return teacher(batch.features); });
}
