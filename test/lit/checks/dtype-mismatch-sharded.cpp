// mezzo::shard returns the layer that it is given.
// RUN: %inputs && cp %s %t.cpp && %tidy '--checks=-*,mezzo-dtype-mismatch' %t.cpp -- %flags | FileCheck %s
#include <mezzo/ranks.h>

#include "net.h"

int main() {
  nn::Linear layer(2, 2);
  layer->to(torch::kHalf);
  auto sharded = mezzo::shard(layer);
  sharded(torch::ones({2, 2}));
  // CHECK: :[[@LINE-3]]:3: note: the weights become Half here
}
