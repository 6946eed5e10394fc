// What mezzo::checkpoint calls is seen as if it were called directly.
// RUN: %convert
#include <mezzo/recompute.h>

#include "net.h"

Tensor peek(Tensor h) { return h * *h.data_ptr<float>(); }

struct Model : nn::Module {
  Net block = register_module("block", Net());
  nn::Linear fc = register_module("fc", nn::Linear(2, 2));
  Tensor by_module(Tensor x) { return mezzo::checkpoint(block, x); }
  Tensor by_layer(Tensor x) { return mezzo::checkpoint(fc, x); }
  Tensor by_lambda(Tensor x) { return mezzo::checkpoint([this](auto h) { return fc(h); }, x); }
  Tensor into_function(Tensor x) { return mezzo::checkpoint(peek, fc(x)); }
  // WARN: :[[@LINE-1]]:67: warning: this result is 16-bit
  // FIX: { return mezzo::checkpoint(peek, mezzo::upcast(fc(x))); }
  float out_of_module(Tensor x) { return *mezzo::checkpoint(block, x).data_ptr<float>(); }
  // WARN: :[[@LINE-1]]:43: warning: this result is 16-bit
  // FIX: { return *mezzo::upcast(mezzo::checkpoint(block, x)).data_ptr<float>(); }
};

void run(Model& model, Tensor x) {
  model.by_module(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Model::by_module' can run
  model.by_layer(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Model::by_layer' can run
  model.by_lambda(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Model::by_lambda' can run
  model.into_function(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Model::into_function' can run
  model.out_of_module(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Model::out_of_module' can run
  mezzo::checkpoint(model.block, x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'NetImpl::forward' can run
  // FIX: mezzo::autocast([&] { return mezzo::checkpoint(model.block, x); });
}
