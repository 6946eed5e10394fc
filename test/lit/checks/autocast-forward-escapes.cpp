// A 16-bit value that would outlive its region is upcast where it is made.
// RUN: %fixes
// RUN: FileCheck %s --check-prefix=SUMMARY < %t.summary
// SUMMARY: no model call was left in fp32
#include "net.h"

struct Pair { Tensor mean, spread; };
struct Context { std::vector<Tensor>* cache; };
struct Link { std::shared_ptr<Link> next; Tensor value; };
Tensor last;

struct Model : nn::Module {
  nn::Linear a{2, 2}, b{2, 2};
  Net net;
  Tensor kept, gain, running;
  std::vector<Tensor> trace;

  Tensor member(Tensor x) {
    x = a(x);
    x = b(x).relu();
    kept = x;
    // WARN: :[[@LINE-2]]:9: warning: this result is 16-bit, but it outlives the region; wrap it in 'mezzo::upcast' [mezzo-autocast-forward]
    // WARN-NEXT: :[[@LINE-2]]:5: note: a 16-bit tensor would be stored here
    return a(x);
    // FIX:      x = a(x);
    // FIX-NEXT: x = mezzo::upcast(b(x)).relu();
    // FIX-NEXT: kept = x;
    // FIX-NEXT: return a(x);
  }
  void submodule(Tensor x) { trace.push_back(net(x) + 1); }
  // FIX: { trace.push_back(mezzo::upcast(net(x)) + 1); }
  void out(Tensor x, Tensor& y) { y = a(x); }
  // FIX-NEXT: { y = mezzo::upcast(a(x)); }
  Pair pair(Tensor x) { return {a(x), b(x).exp()}; }
  // FIX-NEXT: { return {mezzo::upcast(a(x)), b(x).exp()}; }
  void global(Tensor x) { last = a(x); }
  // FIX-NEXT: { last = mezzo::upcast(a(x)); }
  void cached(Tensor x, Context context) { context.cache->push_back(a(x)); }
  // FIX-NEXT: push_back(mezzo::upcast(a(x)));
  std::shared_ptr<Link> linked(Link from) { return std::make_shared<Link>(Link{{}, a(from.value)}); }
  // FIX-NEXT: Link{{[{][{]}}}, mezzo::upcast(a(from.value))}
  void swapped(Tensor x) { auto h = a(x); std::swap(trace[0], h); }
  // FIX-NEXT: auto h = mezzo::upcast(a(x));
  void saved(Tensor x) { torch::save(a(x), "h.pt"); }
  // FIX-NEXT: torch::save(mezzo::upcast(a(x)), "h.pt");
  void rewritten(Tensor x) { gain.set_data(a(x)); }
  // FIX-NEXT: gain.set_data(mezzo::upcast(a(x)));
  Tensor tapped(Tensor x, const std::function<void(const Tensor&)>& tap) { tap(a(x)); return x; }
  // FIX-NEXT: { tap(a(x)); return x; }

  Tensor harmless(Tensor x) {
    kept = a(x).softmax(1);
    running.add_(b(x).detach());
    std::vector<Tensor> local{a(x)};
    update(local[0]);
    return local[0];
    // FIX:      kept = a(x).softmax(1);
    // FIX-NEXT: running.add_(b(x).detach());
    // FIX-NEXT: local{a(x)};
  }
  void update(Tensor& h) { h = b(h); }
  // FIX: { h = b(h); }
};

void run(Model& model, Tensor x, Tensor y) {
  model.member(x), model.submodule(x), model.global(x), model.cached(x, {}), model.swapped(x);
  model.saved(x), model.rewritten(x), model.harmless(x), model.linked({});
  model.out(x, y);
  // FIX: mezzo::autocast([&] { return model.out(x, y); });
  Pair both = model.pair(x);
  // FIX-NEXT: Pair both = mezzo::autocast([&] { return model.pair(x); });
  const auto tap = [&](const Tensor& h) { y = h; };
  // FIX-NEXT: [&](const Tensor& given_h) { auto h = mezzo::upcast(given_h); y = h; };
  model.tapped(x, tap);
}
