// What cannot be shared out is reported, and left as it is.
// RUN: %shares
// FIX-NOT: mezzo::make_data_loader
#include "data.h"

Net net;
optim::Adam optimizer(net->parameters());

void learn(const Tensor& x) { net(x).sum().backward(), optimizer.step(); }

struct Feed : data::datasets::StatefulDataset<Feed, Tensor> {
  std::optional<Tensor> get_batch(size_t) override { return {}; }
  std::optional<size_t> size() const override { return {}; }
  void reset() override {}
  void save(torch::serialize::OutputArchive&) const override {}
  void load(torch::serialize::InputArchive&) override {}
};

struct Noise : data::datasets::StreamDataset<Noise, Tensor> {
  Tensor get_batch(size_t) override { return {}; }
  std::optional<size_t> size() const override { return {}; }
};

#define LOADER() data::make_data_loader(Rows(), 2)

void unsplittable() {
  auto stateful = data::make_data_loader(Feed(), 2);
  // WARN: :[[@LINE-1]]:19: warning: every rank would train on all of this data: a stateful dataset picks its own batches; choose each rank's part by mezzo::rank() and mezzo::world_size() [mezzo-data-parallel]
  for (auto& batch : *stateful) learn(batch);
  auto streamed = data::make_data_loader(Noise(), data::samplers::StreamSampler(8), 2);
  // WARN: :[[@LINE-1]]:19: warning: {{.*}} its sampler gives no indices; {{.*}} [mezzo-data-parallel]
  for (auto& batch : *streamed) learn(batch);
  auto hidden = LOADER();
  // WARN: :[[@LINE-1]]:17: warning: {{.*}} it is written in the body of a macro [mezzo-data-parallel]
  for (auto& batch : *hidden) learn(batch[0].data);
}

void chosen() {
  auto shared = data::make_data_loader(Rows(), data::samplers::DistributedRandomSampler(8, 2, 0), 2);
  for (auto& batch : *shared) learn(batch[0].data);
  auto kept = data::make_data_loader(Rows(), 2);  // NOLINT(mezzo-data-parallel)
  for (auto& batch : *kept) learn(batch[0].data);
}

auto open(size_t batchSize) { return data::make_data_loader(Rows(), batchSize); }
// WARN: :[[@LINE-1]]:38: warning: {{.*}} loaders for evaluation are made here too; {{.*}} [mezzo-data-parallel]

void oneMaker() {
  auto training = open(2), validation = open(4);
  for (auto& batch : *training) learn(batch[0].data);
  for (auto& batch : *validation) std::cout << net(batch[0].data);
  // WARN: :[[@LINE-1]]:{{.*}} note: this loop evaluates
}

template <class Loader>
void epoch(Loader& loader, bool trains) {
  for (auto& batch : loader)
    if (trains) learn(batch[0].data);
}

void oneLoop() {
  auto training = data::make_data_loader(Rows(), 2);
  // WARN: :[[@LINE-1]]:19: warning: {{.*}} another loader reaches the same loop, {{.*}} [mezzo-data-parallel]
  auto validation = data::make_data_loader(Rows(), 2);
  // WARN: :[[@LINE-1]]:21: warning: {{.*}} another loader reaches the same loop, {{.*}} [mezzo-data-parallel]
  epoch(*training, true);
  epoch(*validation, false);
}

void noLoader() {
  for (int step = 0; step < 2; ++step) {
    net(torch::randn({2, 2})).sum().backward();
    // WARN: :[[@LINE-1]]:5: warning: this trains on batches from no data loader, so every rank may see the same ones; choose each rank's part by mezzo::rank() and mezzo::world_size() [mezzo-data-parallel]
    optimizer.step();
  }
}

int main() { unsplittable(), chosen(), oneMaker(), oneLoop(), noLoader(); }
