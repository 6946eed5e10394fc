// RUN: %shares
// A variable that the program combines itself is left alone, and the others still get their edits.
#include <mezzo/mezzo.h>

#include "data.h"

int main() {
  Net net;
  optim::Adam optimizer(net->parameters());
  auto loader = mezzo::make_data_loader(Rows().map(data::transforms::Stack<>()), 4);
  std::vector<int> running(4), labels;
  int64_t correct = 0;
  mezzo::SumOverRanks allRunning(running);
  mezzo::SumOverRanks allCorrect(correct);
  // FIX:      allCorrect(correct);
  // FIX-NEXT: mezzo::ListOverRanks all_labels(labels);
  // FIX-NEXT: for (
  for (auto& batch : *loader) {
    torch::mse_loss(net(batch.data), batch.target).backward();
    optimizer.step();
    correct += batch.data.eq(batch.target).sum().item<int64_t>();
    // FIX: correct += batch.data.eq(batch.target).sum().item<int64_t>();
    for (int64_t i = 0; i < batch.target.size(0); ++i) {
      running[batch.target[i].item<int>()]++;
      labels.push_back(batch.target[i].item<int>());
      // WARN: 'labels' would cover {{.*}} [mezzo-data-parallel]
    }
    allRunning.combine();
    std::cout << running[0];
  }
  // FIX:      std::cout << running[0];
  // FIX-NEXT: }
  // FIX-NEXT: all_labels.combine();
  // FIX-NEXT: allCorrect.combine();
  allCorrect.combine();
  std::cout << correct << labels.size();
}
