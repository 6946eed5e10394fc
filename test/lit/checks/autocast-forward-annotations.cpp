// RUN: %fixes
#include <torch/script.h>

#include "net.h"

// mezzo: autocast
Tensor mlp(Tensor x, Tensor w) { return x.mm(w).relu().mm(w); }
// FIX: Tensor mlp(Tensor x, Tensor w) { return x.mm(w).relu().mm(w); }

// mezzo: autocast
// Other comments may stand between.
template <class T>
T generic(T x) { return x.mm(x); }

[[clang::annotate("mezzo::autocast")]] Tensor attributed(Tensor x) { return x.mm(x); }

Tensor unmarked(Tensor x, Tensor w) { return x.mm(w); }
// WARN: :[[@LINE-1]]:46: warning: this call of 'mm' stays in fp32: {{.*}} write '// mezzo: autocast' above its function

struct Model : nn::Module {
  nn::Linear fc{2, 2};
  // mezzo: fp32, since the solver is delicate
  Tensor solve(Tensor x);
  Tensor forward(Tensor x) { return solve(fc(x)); }
};

Tensor Model::solve(Tensor x) {
  // WARN: :[[@LINE-1]]:15: warning: 'Model::solve' is annotated 'mezzo: fp32', but a region calls it
  return fc(x);
  // FIX:      Tensor Model::solve(Tensor x) {
  // FIX-NEXT:   const mezzo::Fp32Guard stay_in_fp32;
  // FIX-NEXT:   return fc(x);
}

void train(Model& model, torch::jit::Module scripted, optim::SGD& optimizer, Tensor x) {
  auto loss = mlp(x, x) + generic(x) + attributed(x) + unmarked(x, x);
  // FIX: mezzo::autocast([&] { return mlp(x, x); }) + mezzo::autocast([&] { return generic(x); }) + mezzo::autocast([&] { return attributed(x); }) + unmarked(x, x);
  model.forward(x);
  // FIX-NEXT: mezzo::autocast([&] { return model.forward(x); });
  model.solve(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Model::solve' stays in fp32: its function is annotated
  // FIX-NEXT: {{^}}  model.solve(x);
  scripted.forward({x}).toTensor();
  // FIX-NEXT: mezzo::autocast([&] { return scripted.forward({x}); }).toTensor();
  loss.sum().backward(), optimizer.step();
}
