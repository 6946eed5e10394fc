// Where a lambda would not compile, or would change the meaning, a region has none.
// RUN: %fixes
#include "net.h"

#define TWICE(value) (value + value)

struct Place {
  static Place here(const char* function = __builtin_FUNCTION());
};

Tensor tagged(Tensor x, Place place = Place::here()) { return x; }
Tensor named(Tensor x, const char* name) { return x; }

template <class Model>
float measure(Model& model, Tensor x) { return model(x).sum().template item<float>(); }
// WARN: :[[@LINE-1]]:48: warning: this call of 'NetImpl::forward' can run in 16 bits
// FIX: { return mezzo::autocast().around(model(x)).sum().template item<float>(); }

void serve(Net net, Tensor x, std::pair<Tensor, int> batch, int size) {
  measure(net, x);
  net(tagged(x));
  // FIX: mezzo::autocast().around(net(tagged(x)));
  net(named(x, __func__));
  // FIX-NEXT: mezzo::autocast().around(net(named(x, __func__)));
  auto& [input, label] = batch;
  net(input);
  // FIX: mezzo::autocast().around(net(input));
  float values[size];
  net(torch::from_blob(values, {size}));
  // FIX: mezzo::autocast().around(net(torch::from_blob(values, {size})));
  TWICE(net(x));
  // FIX-NEXT: TWICE(mezzo::autocast().around(net(x)));
  net(x);
  // FIX-NEXT: mezzo::autocast([&] { return net(x); });
}
