// What cannot be a region stays in fp32 with a reason, and its layers get regions of their own.
// RUN: %convert
// RUN: FileCheck %s --check-prefix=SUMMARY < %t.summary
// SUMMARY: left in fp32:
// SUMMARY: this call of 'Odd::half' stays in fp32 between its layers: it runs code that needs fp32
// SUMMARY-NEXT: this chooses a 16-bit type itself
#include <future>

#include "net.h"

#define RUN_TWICE(model, x) model(model(x)) + 1

struct Odd : nn::Module {
  nn::Linear fc{2, 2};
  std::vector<Tensor> kept;
  Tensor half(Tensor x) { return fc(x).to(torch::kHalf); }
  // WARN: :[[@LINE-1]]:34: warning: this call of 'Linear' can run
  // FIX: { return mezzo::autocast([&] { return fc(x); }).to(torch::kHalf); }
  void inserted(Tensor x) { std::fill_n(std::back_inserter(kept), 1, fc(x)); }
  // WARN: :[[@LINE-1]]:{{.*}} warning: this call of 'Linear' can run
  Tensor threaded(Tensor x) { return std::async([&] { return fc(x); }).get(); }
  // WARN: :[[@LINE-1]]:{{.*}} warning: this call of 'Linear' can run
  float hidden(Tensor x) { return *(RUN_TWICE(fc, x)).data_ptr<float>(); }
  // WARN: :[[@LINE-1]]:{{.*}} warning: this call of 'Linear' stays in fp32: it is written in the body of a macro
  Tensor fine(Tensor x) { return fc(x); }
};

// A class that is no module gets regions around its layers alone.
struct Scene {
  nn::Linear shade{2, 2};
  Tensor points;
  Tensor forward(Tensor pose) { return shade(points).mm(pose); }
  // WARN-DAG: :[[@LINE-1]]:40: warning: this call of 'Linear' can run
  // FIX: { return mezzo::autocast([&] { return shade(points); }).mm(pose); }
};

void run(Odd& odd, Scene& scene, Net net, Tensor x, Tensor seen) {
  odd.half(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Odd::half' stays in fp32
  // WARN-NEXT: note: this chooses a 16-bit type itself
  // FIX: {{^}}  odd.half(x);
  odd.inserted(x);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} stays in fp32 between its layers
  odd.threaded(x);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} stays in fp32 between its layers
  // WARN-NEXT: note: work moves to another thread
  odd.hidden(x);
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} stays in fp32 between its layers
  // WARN-NEXT: note: this reads the tensor's memory
  scene.forward(x);
  net(x); // NOLINT(mezzo-autocast-forward)
  // FIX: {{^}}  net(x); // NOLINT
  odd.fc(seen = odd.fine(x));
  // WARN: :[[@LINE-1]]:3: warning: {{.*}} its arguments assign a tensor
  // WARN: :[[@LINE-2]]:17: warning: this call of 'Odd::fine' can run
  // FIX: {{^}}  odd.fc(seen = mezzo::autocast([&] { return odd.fine(x); }));
}
