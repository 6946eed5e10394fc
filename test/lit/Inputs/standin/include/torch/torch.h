// Just enough of LibTorch for tests of the driver, which parse many files and care for no op.
#pragma once

// These take far longer to parse, but a CUDA source includes them anyway.
#ifdef STANDIN_USES_STD
#include <functional>
#include <vector>
#else
namespace std {
template <class Signature> class function {
public:
  function(decltype(nullptr));
};
template <class T> class vector {};
} // namespace std
#endif

namespace at {
class TensorBase {};
class Tensor : public TensorBase {
public:
  Tensor relu() const;
  Tensor sum() const;
  void backward() const;
};
Tensor operator+(const Tensor& left, const Tensor& right);
} // namespace at

namespace torch {
using at::Tensor;

namespace nn {
class Module {
public:
  virtual ~Module();
  std::vector<Tensor> parameters() const;
};

class LinearImpl : public Module {
public:
  Tensor forward(const Tensor& input);
};

template <class Contained> class ModuleHolder {
public:
  Contained* operator->();
  template <class... Arguments> Tensor operator()(Arguments&&... arguments) {
    return impl_->forward(arguments...);
  }

private:
  Contained* impl_;
};

class Linear : public ModuleHolder<LinearImpl> {};
} // namespace nn

namespace optim {
class Optimizer {
public:
  virtual Tensor step(std::function<Tensor()> closure = nullptr) = 0;
};

class SGD : public Optimizer {
public:
  SGD(std::vector<Tensor> parameters, double rate);
  Tensor step(std::function<Tensor()> closure = nullptr) override;
};
} // namespace optim
} // namespace torch
