// An engine's model runs in a region. Its arguments are made before that opens.
// RUN: %convert
#include <mezzo/engine.h>

#include "net.h"

struct ReaderImpl : nn::Module {
  nn::Linear fc = register_module("fc", nn::Linear(2, 2));
  Tensor forward(Tensor x) { return x * *fc(x).data_ptr<float>(); }
  // WARN: :[[@LINE-1]]:42: warning: this result is 16-bit
  // FIX: { return x * *mezzo::upcast(fc(x)).data_ptr<float>(); }
  Tensor forward(Tensor x, int) { return x * *fc(x).data_ptr<float>(); }
  // FIX-NEXT: { return x * *fc(x).data_ptr<float>(); }
};
TORCH_MODULE(Reader);

int main() {
  Net encoder;
  auto engine = mezzo::initialize(Reader(), "ds_config.json");
  auto y = engine(encoder(torch::ones({2})));
  // WARN: :[[@LINE-1]]:19: warning: this call of 'NetImpl::forward' can run
  // FIX: auto y = engine(mezzo::autocast([&] { return encoder(torch::ones({2})); }));
  engine.backward(y.sum());
  engine.step();
}
