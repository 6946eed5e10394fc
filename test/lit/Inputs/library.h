// Another project's code, as -isystem would find it.
#pragma once
#pragma GCC system_header

#include "net.h"

namespace library {

inline void launch(const void* memory);
inline const void* address(const Tensor& x) { return x.data_ptr(); }
inline Tensor kernel(const Tensor& x) { return launch(address(x)), x; }
inline Tensor swish(const Tensor& x) { return x * x.sigmoid(); }
Tensor compiled(const Tensor& x, const Tensor& weight);

struct View {
  explicit View(const Tensor& source) : data(source.data_ptr()) {}
  void* data;
};

struct Fused : nn::Module {
  nn::Linear fc{2, 2};
  Tensor forward(const Tensor& x) { return kernel(fc(x)); }
};

struct Plain : nn::Module {
  nn::Linear fc{2, 2};
  Tensor forward(const Tensor& x) { return swish(fc(x)); }
};

inline void update(optim::Optimizer& optimizer) { optimizer.step(); }
inline void restore(Net& net) { torch::load(net, "net.pt"); }

template <class Loss>
void minimize(torch::optim::Optimizer& optimizer, Loss loss) {
  loss().backward();
  optimizer.step();
}

}  // namespace library
