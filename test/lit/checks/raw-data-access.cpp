// RUN: %fixes
// RUN: cp %s %t.cpp && %tidy --checks=-mezzo-raw-data-access %t.cpp -- %flags | FileCheck %s --check-prefix=OFF
// OFF: warning: this call of 'Model::typed' stays in fp32 between its layers
#include "net.h"

struct Blend : torch::autograd::Function<Blend> {
  static Tensor forward(torch::autograd::AutogradContext*, Tensor x, Tensor w) { return x.mm(w); }
  static std::vector<Tensor> backward(torch::autograd::AutogradContext*, std::vector<Tensor> g) { return g; }
};
struct View {
  explicit View(const Tensor& source) : data(source.data_ptr()) {}
  void* data;
};
float first(const Tensor& x) { return *x.contiguous().data_ptr<float>(); }
// FIX: { return *x.contiguous().data_ptr<float>(); }

struct Peek : nn::Module {
  Tensor forward(const Tensor& x) {
    return x + x.accessor<float, 1>()[0];
    // FIX:      Tensor forward(const Tensor& given_x) {
    // FIX-NEXT:   auto x = mezzo::upcast(given_x);
  }
};

struct Model : nn::Module {
  nn::Linear a{2, 2}, b{2, 2};
  std::vector<float> table;
  Tensor w;
  Tensor typed(Tensor x) { auto h = b(a(x)); return a(h * first(h.t())); }
  // WARN: :[[@LINE-1]]:37: warning: this result is 16-bit, but it reaches code that takes it for fp32; wrap it in 'mezzo::upcast' [mezzo-raw-data-access]
  // WARN-NEXT: :14:40: note: this reads the tensor's memory
  // FIX: { auto h = mezzo::upcast(b(a(x))); return a(h * first(h.t())); }
  void untyped(Tensor x) { std::make_unique<View>(a(x)); }
  // FIX-NEXT: std::make_unique<View>(mezzo::upcast(a(x)));
  float copied(Tensor x) { return first(a(x).to(torch::kFloat)); }
  // FIX-NEXT: first(mezzo::upcast(a(x)).to(torch::kFloat));
  Tensor blob(Tensor x) { auto h = a(x); return h + torch::from_blob(table.data(), {2}, h.options()); }
  // FIX-NEXT: auto h = mezzo::upcast(a(x));
  Tensor custom(Tensor x) { x = a(x); x = b(x); return Blend::apply(x, a(w)); }
  // FIX-NEXT: { x = a(x); x = mezzo::upcast(b(x)); return mezzo::fp32([&] { return Blend::apply(x, mezzo::autocast([&] { return a(w); })); }); }
  Tensor harmless(Tensor x, Tensor ids) { return a(x)[*ids.data_ptr<int64_t>()] * first(b(x).sigmoid()); }
  // FIX-NEXT: { return a(x)[*ids.data_ptr<int64_t>()] * first(b(x).sigmoid()); }
};

void run(Model& model, Net net, Tensor x) {
  model.typed(x), model.untyped(x), model.copied(x), model.blob(x), model.custom(x), model.harmless(x, x);
  first(net(x));
  // FIX: {{^}}  first(mezzo::autocast([&] { return net(x); }));
  nn::Sequential stack(nn::Linear(2, 2), std::make_shared<Peek>());
  stack->forward(x);
  // FIX: mezzo::autocast([&] { return stack->forward(x); });
}
