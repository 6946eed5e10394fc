// RUN: %fixes
#include "net.h"

#include "library.h"

struct Model : nn::Module {
  nn::Linear a{2, 2};
  Tensor harmless(Tensor x) { return library::swish(a(x)); }
  // FIX: { return library::swish(a(x)); }
  Tensor raw(Tensor x) { auto h = a(x); return library::kernel(h); }
  // WARN: :[[@LINE-1]]:48: warning: 'library::kernel' belongs to a library, and may use the memory of its tensors; wrap it in 'mezzo::fp32' [mezzo-raw-data-access]
  // FIX-NEXT: { auto h = mezzo::upcast(a(x)); return mezzo::fp32([&] { return library::kernel(h); }); }
  Tensor unseen(Tensor x) { auto h = a(x); return library::compiled(h, a->weight); }
  // FIX-NEXT: { auto h = mezzo::upcast(a(x)); return mezzo::fp32([&] { return library::compiled(h, a->weight); }); }
  void built(Tensor x) { library::View view(a(x)); }
  // FIX-NEXT: library::View view(mezzo::upcast(a(x)));
};

void run(Model& model, library::Fused& fused, library::Plain& plain, optim::Adam& optimizer, Tensor x) {
  model.harmless(x), model.raw(x), model.unseen(x), model.built(x);
  plain.forward(x).sum().backward(), optimizer.step();
  // FIX: mezzo::autocast([&] { return plain.forward(x); })
  fused.forward(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Fused' stays in fp32: it runs code that needs fp32
  // FIX-NEXT: {{^}}  fused.forward(x);
  nn::Sequential stack(nn::Linear(2, 2), std::make_shared<library::Fused>());
  stack->forward(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Sequential' stays in fp32: it runs code that needs fp32
  // WARN-NEXT: library.h:{{.*}} note: 'library::Fused::forward' belongs to a library
}
