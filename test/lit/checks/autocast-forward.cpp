// RUN: %convert
// FIX: #include "net.h"
// FIX-NEXT: #include <mezzo/mezzo.h>
#include "net.h"

void ways_to_hold_a_model(Net holder, NetImpl& object, NetImpl* pointer, const std::shared_ptr<NetImpl>& shared, Tensor x) {
  auto a = holder->forward(x).view({-1});
  // WARN: :[[@LINE-1]]:12: warning: this call of 'NetImpl::forward' can run in 16 bits; wrap it in 'mezzo::autocast' [mezzo-autocast-forward]
  // FIX: auto a = mezzo::autocast([&] { return holder->forward(x); }).view({-1});
  auto b = holder(x) + object.forward(x);
  // WARN-COUNT-2: :[[@LINE-1]]:{{.*}} warning: this call of 'NetImpl::forward'
  // FIX: auto b = mezzo::autocast([&] { return holder(x); }) + mezzo::autocast([&] { return object.forward(x); });
  if (pointer->forward(shared->forward(x)).any().item<bool>()) return;
  // WARN: :[[@LINE-1]]:7: warning:
  // FIX: if (mezzo::autocast([&] { return pointer->forward(shared->forward(x)); }).any().item<bool>()) return;
}

void library_modules(nn::Sequential stack, nn::AnyModule slot, nn::LSTM lstm, nn::MSELoss criterion, nn::ReLU relu, Tensor x) {
  criterion(stack->forward(x), relu(x));
  // WARN: :[[@LINE-1]]:13: warning: this call of 'Sequential'
  // FIX: criterion(mezzo::autocast([&] { return stack->forward(x); }), relu(x));
  slot.forward<Tensor>(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'AnyModule'
  // FIX: mezzo::autocast([&] { return slot.forward<Tensor>(x); });
  auto [states, last] = lstm(x);
  // WARN: :[[@LINE-1]]:25: warning: this call of 'LSTM'
  // FIX: auto [states, last] = mezzo::autocast([&] { return lstm(x); });
  lstm(states, last);
  // WARN: :[[@LINE-1]]:3: warning:
  // FIX: mezzo::autocast().around(lstm(states, last));
}

Tensor helper(Net& net, const Tensor& x) { return net(x); }
// FIX: Tensor helper(Net& net, const Tensor& x) { return net(x); }

struct Policy : nn::Module {
  Net body;
  Tensor weight = register_parameter("weight", torch::eye(2));
  std::map<std::string, Tensor> score(const Tensor& x) { return {{"value", helper(body, x)}}; }
  Tensor project(const Tensor& x) { return x.mm(weight); }
  Tensor squash(const Tensor& x) { return x.tanh(); }
};

struct Contrastive : nn::Module {
  Tensor forward(const Tensor& a) { return a.mm(a.t()); }
};

struct NotAModule {
  Tensor forward(const Tensor& x) { return x; }
};

void by_type_and_call_graph(Policy& anything, Contrastive& loss, NotAModule& model, Tensor x) {
  anything.score(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Policy::score'
  // FIX: mezzo::autocast([&] { return anything.score(x); });
  anything.project(x);
  // WARN: :[[@LINE-1]]:3: warning: this call of 'Policy::project'
  // FIX-NEXT: mezzo::autocast([&] { return anything.project(x); });
  anything.squash(x), loss.forward(x), model.forward(x);
  // FIX-NEXT: {{^}}  anything.squash(x), loss.forward(x), model.forward(x);
  using Result = decltype(anything.project(x));
  // FIX-NEXT: using Result = decltype(anything.project(x));
}

struct Interface {
  virtual Tensor run(Tensor x) = 0;
};
struct Implementation : nn::Module, Interface {
  Net net;
  Tensor run(Tensor x) override { return x.dim() > 9 ? run(x[0]) : net(x); }
};
Tensor through_a_base(Interface& model, Tensor x) { return model.run(x); }
// WARN: :[[@LINE-1]]:60: warning: this call of 'Interface::run'
// FIX: Tensor run(Tensor x) override { return x.dim() > 9 ? run(x[0]) : net(x); }
// FIX: { return mezzo::autocast([&] { return model.run(x); }); }

template <class Model, class... Inputs>
auto evaluate(Model& model, Inputs&&... inputs) { return model(std::forward<Inputs>(inputs)...); }
// WARN: :[[@LINE-1]]:58: warning:
// FIX: { return mezzo::autocast().around(model(std::forward<Inputs>(inputs)...)); }

void templates_lambdas_and_macros(Net net, nn::Linear linear, Tensor x) {
  evaluate(net, x), evaluate(linear, x);
  // FIX: {{^}}  evaluate(net, x), evaluate(linear, x);
  std::thread([&](auto model) { model->forward(x); }, net).join();
  // WARN: :[[@LINE-1]]:33: warning:
  // FIX: std::thread([&](auto model) { mezzo::autocast().around(model->forward(x)); }, net).join();
  TORCH_CHECK(net(x).dim() == 2, "wrong shape");
  // WARN: :[[@LINE-1]]:15: warning:
  // FIX: TORCH_CHECK(mezzo::autocast().around(net(x)).dim() == 2, "wrong shape");
}
