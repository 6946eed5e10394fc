// RUN: %shares
// RUN: FileCheck %s --check-prefix=SUMMARY < %t.summary
// SUMMARY: 4 data loaders shared out

// No wildcard turns the check on.
// RUN: cp %s %t.cpp && %tidy %t.cpp -- %flags | FileCheck %s --check-prefix=OFF --implicit-check-not=data-parallel]
// RUN: %tidy '--checks=*,mezzo-*' --list-checks | FileCheck %s --check-prefix=OFF --implicit-check-not=data-parallel
// OFF: mezzo-scale-backward
// RUN: %tidy --checks=mezzo-data-parallel --verify-config
// RUN: %tidy --checks=mezzo-data-parallel --list-checks | FileCheck %s --check-prefix=ON
// ON: mezzo-data-parallel

// A build does, unless it is turned off or the program knows of its ranks.
// RUN: rm -rf %t && mkdir %t && cd %t && grep -v '^ *//' %s > train.cpp
// RUN: %tidy --output-dir=on train.cpp -- %flags && grep -q mezzo::make_data_loader on/train.cpp
// RUN: %tidy --output-dir=on --checks=-mezzo-data-parallel train.cpp -- %flags && not grep mezzo::make_data_loader on/train.cpp
// RUN: echo 'extern "C" int MPI_Init(int*, char***); int started = MPI_Init(0, 0);' >> train.cpp
// RUN: %tidy --output-dir=on train.cpp -- %flags && not grep mezzo::make_data_loader on/train.cpp

// RUN: %tidy '--checks=-*,mezzo-data-parallel' %t.cpp -- %flags | FileCheck %s --check-prefix=ALONE
// ALONE: warning: ranks combine their gradients only in mezzo's calls; turn on mezzo-scale-backward
#include "data.h"

void learn(Net& net, optim::Adam& optimizer, const Tensor& x) {
  net(x).sum().backward();
  optimizer.step();
}

template <class Loader>
void train(Net& net, optim::Adam& optimizer, Loader& loader) {
  for (auto& batch : loader) learn(net, optimizer, batch[0].data);
}

template <class Loader>
void evaluate(Net& net, Loader& loader) {
  for (auto& batch : loader) std::cout << net(batch[0].data);
}

struct Stream {
  std::unique_ptr<data::StatelessDataLoader<Rows, RandomSampler>> loader;
  data::Iterator<std::vector<data::Example<>>> position;

  Stream() : loader(data::make_data_loader(Rows(), RandomSampler(8), 2)), position(loader->begin()) {}
  // WARN: :[[@LINE-1]]:21: warning: every rank would train on all of this data; call 'mezzo::make_data_loader' [mezzo-data-parallel]
  // WARN: :[[@LINE+8]]:20: note: this loader feeds no training, so it stays whole
  // WARN: :[[@LINE-3]]:84: warning: if this pass is left early, the ranks' random numbers would stay apart; call 'mezzo::batches_of' [mezzo-data-parallel]
  // FIX: Stream() : loader(mezzo::make_data_loader(Rows(), RandomSampler(8), 2)), position(mezzo::batches_of(*loader).begin()) {}
  Tensor next() { return (*position)[0].data; }
};

auto both() {
  return std::pair(data::make_data_loader<RandomSampler>(Rows(), 2),
                   data::make_data_loader<SequentialSampler>(Rows(), 2));
  // WARN: :[[@LINE-2]]:20: warning: every rank would train {{.*}} [mezzo-data-parallel]
  // FIX: std::pair(mezzo::make_data_loader<RandomSampler>(Rows(), 2),
  // FIX-NEXT: {{^ *}}data::make_data_loader<SequentialSampler>(Rows(), 2));
}

int main() {
  Net net;
  optim::Adam optimizer(net->parameters());
  auto training = torch::data::make_data_loader(Rows(), 2);
  // WARN: :[[@LINE-1]]:19: warning: every rank would train {{.*}} [mezzo-data-parallel]
  // FIX: auto training = mezzo::make_data_loader(Rows(), 2);
  auto validation = torch::data::make_data_loader(Rows(), 2);
  // FIX-NEXT: auto validation = torch::data::make_data_loader(Rows(), 2);
  for (int epoch = 0; epoch < 2; ++epoch) {
    train(net, optimizer, *training);
    evaluate(net, *validation);
  }
  std::cout << net((*validation->begin())[0].data);

  Stream stream;
  for (int step = 0; step < 2; ++step) learn(net, optimizer, stream.next());

  auto [first, second] = both();
  for (auto at = first->begin(); at != first->end(); ++at) learn(net, optimizer, at->front().data);
  // WARN: :[[@LINE-1]]:18: warning: if this pass is left early, {{.*}} [mezzo-data-parallel]
  // FIX: for (auto at = mezzo::batches_of(*first).begin(); at != first->end(); ++at)
  for (auto& batch : *second) std::cout << net(batch[0].data);

  auto reused = make_data_loader(Rows(), data::DataLoaderOptions(2));
  // WARN: :[[@LINE-1]]:17: warning: every rank would train {{.*}} [mezzo-data-parallel]
  // FIX: auto reused = mezzo::make_data_loader(Rows(), data::DataLoaderOptions(2));
  for (auto& batch : *reused) learn(net, optimizer, batch[0].data);
  for (auto& batch : *reused) std::cout << net(batch[0].data);
  // WARN: :[[@LINE-1]]:{{.*}} warning: this loop evaluates on a loader that also trains, {{.*}} [mezzo-data-parallel]
}
