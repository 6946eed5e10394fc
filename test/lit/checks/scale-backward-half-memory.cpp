// A program whose 16-bit types describe bytes cannot have them changed.
// RUN: %inputs && cp %s %t.cpp && %tidy --fix %t.cpp -- %flags | grep warning: | %warnings
// RUN: cmp %s %t.cpp
#include "net.h"

int main() {
  Net net;
  net->to(torch::kHalf);
  optim::SGD optimizer(net->parameters(), 0.1);
  std::vector<uint16_t> bytes(4);
  auto x = torch::from_blob(bytes.data(), {2, 2}, torch::kHalf);
  // WARN: :[[@LINE-1]]:{{.*}} warning: the whole program stays in fp32:
  // WARN: :[[@LINE-2]]:51: warning: the whole program stays in fp32: {{.*}} it says how bytes are to be read
  auto filled = torch::empty({2, 2}, torch::TensorOptions(torch::kHalf));
  std::memcpy(filled.data_ptr(), bytes.data(), 8);
  // WARN: :[[@LINE-1]]:15: warning: {{.*}} this uses the memory of a tensor that is 16-bit now
  auto y = net(x + filled);
  y.sum().backward(), optimizer.step();
  std::memcpy(bytes.data(), y.data_ptr(), 8);
  // WARN: :[[@LINE-1]]:29: warning: {{.*}} this uses the memory
  std::memcpy(bytes.data(), net->fc->weight.data_ptr(), 8);
  // WARN: :[[@LINE-1]]:29: warning: {{.*}} this uses the memory
  std::memcpy(bytes.data(), y.to(torch::kFloat).data_ptr(), 8);
  torch::serialize::InputArchive archive;
  archive.read("weight", net->fc->weight);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} it reads straight into a parameter
}
