#include <stdio.h>
#include <torch/torch.h>

#ifndef STANDIN_USES_STD
template <class Signature>
std::function<Signature>::function(decltype(nullptr)) {}
template class std::function<at::Tensor()>;
#endif

at::Tensor at::Tensor::sum() const { return *this; }
void at::Tensor::backward() const { puts("backward"); }

namespace torch {
nn::Module::~Module() = default;
std::vector<Tensor> nn::Module::parameters() const { return {}; }
Tensor nn::LinearImpl::forward(const Tensor& input) {
  puts("forward");
  return input;
}
template <class Contained>
Contained* nn::ModuleHolder<Contained>::operator->() {
  static Contained only;
  return &only;
}
template class nn::ModuleHolder<nn::LinearImpl>;

optim::SGD::SGD(std::vector<Tensor>, double) {}
Tensor optim::SGD::step(std::function<Tensor()>) {
  puts("step");
  return {};
}
}  // namespace torch
