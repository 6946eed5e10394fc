// Code that a model reaches through the library is checked too.
// RUN: %convert
#include "net.h"

struct View {
  explicit View(const Tensor& source) : data(source.data_ptr()) {}
  void* data;
};
struct Context { std::vector<Tensor>* cache; };

struct Model : nn::Module {
  nn::Linear fc{2, 2};
  std::vector<Tensor> kept;
  void viewed(Tensor x) { std::make_unique<View>(fc(x)); }
  // WARN: :[[@LINE-1]]:{{.*}} warning: this call of 'Linear' can run
  void cached(Tensor x, Context context) { context.cache->push_back(fc(x)); }
  // WARN: :[[@LINE-1]]:{{.*}} warning: this call of 'Linear' can run
  void swapped(Tensor x) { auto h = fc(x); std::swap(kept[0], h); }
  // WARN: :[[@LINE-1]]:{{.*}} warning: this call of 'Linear' can run
  void inserted(Tensor x) { std::fill_n(std::back_inserter(kept), 1, fc(x)); }
  // WARN: :[[@LINE-1]]:{{.*}} warning: this call of 'Linear' can run
  void saved(Tensor x) { torch::save(fc(x), "h.pt"); }
  // WARN: :[[@LINE-1]]:{{.*}} warning: this call of 'Linear' can run
};

void run(Model& model, Tensor x) {
  model.viewed(x), model.cached(x, {}), model.swapped(x), model.inserted(x), model.saved(x);
  // WARN-COUNT-5: :[[@LINE-1]]:{{.*}} warning: {{.*}} stays in fp32 between its layers
  // FIX: {{^}}  model.viewed(x), model.cached(x, {}), model.swapped(x), model.inserted(x), model.saved(x);
  nn::Sequential stack(model.fc, nn::Functional([](Tensor h) { return h.sigmoid_(); }));
  stack->forward(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Sequential' stays in fp32
  // WARN-NEXT: note: this needs fp32, but in place
  // FIX: {{^}}  stack->forward(x);
}
