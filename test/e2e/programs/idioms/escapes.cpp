// Values that leave a model by other ways than one returned tensor, and code that reads memory.
#include <cstring>
#include <map>

#include "cases.h"
#include "elsewhere.h"

// Tensors come back inside a tuple, a vector and a map.
namespace compound_results {
struct Net : TwoLayers {
  std::tuple<Tensor, std::vector<Tensor>, std::map<std::string, Tensor>> forward(const Tensor& x) {
    auto h = first(x);
    return {last(h.tanh()), {h, h.relu()}, {{"negated", -h}}};
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  Tensor output;
  std::vector<Tensor> list;
  std::map<std::string, Tensor> named;
  for (const Sample& s : samples()) {
    std::tie(output, list, named) = net.forward(s.x);
    descend(optimizer, torch::mse_loss(output, s.y),
            {{"listed", rawMagnitude(list[1])}, {"named", rawMagnitude(named.at("negated"))}});
  }
}
}  // namespace compound_results

// Tensors come back inside the user's own structs, one within the other.
namespace user_struct {
struct Trace {
  std::vector<Tensor> layers;
  int depth = 0;
};

struct Result {
  Tensor output;
  Trace trace;
};

struct Net : TwoLayers {
  Result forward(const Tensor& x) {
    Result result;
    result.trace = {{first(x)}, 2};
    result.output = last(result.trace.layers[0].tanh());
    return result;
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto [output, trace] = net.forward(s.x);
    descend(optimizer, torch::mse_loss(output, s.y),
            {{"output", rawMagnitude(output)}, {"hidden", rawMagnitude(trace.layers[0])}, {"depth", trace.depth}});
  }
}
}  // namespace user_struct

// forward() leaves tensors in members, for a later method and for the caller.
namespace member_store {
struct Net : TwoLayers {
  Tensor mean;
  std::vector<Tensor> history;

  Tensor forward(const Tensor& x) {
    history.push_back(first(x));
    mean = last(history.back().tanh());
    return mean + 0.1 * torch::randn_like(mean);
  }

  Tensor logLikelihood(const Tensor& action) const { return -(action - mean).square(); }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto drawn = net.forward(s.x);
    descend(
        optimizer, -net.logLikelihood(s.y).mean(),
        {{"drawn", rawMagnitude(drawn)}, {"mean", rawMagnitude(net.mean)}, {"kept", rawMagnitude(net.history.back())}});
  }
}
}  // namespace member_store

// Results go out through a reference, a pointer and a global.
namespace out_parameters {
Tensor lastSeen;

struct Net : TwoLayers {
  void compute(const Tensor& x, Tensor& output, Tensor* hidden) {
    *hidden = first(x);
    lastSeen = hidden->relu();
    output = last(hidden->tanh());
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    Tensor output, hidden;
    net.compute(s.x, output, &hidden);
    descend(optimizer, torch::mse_loss(output, s.y),
            {{"output", rawMagnitude(output)}, {"hidden", rawMagnitude(hidden)}, {"global", rawMagnitude(lastSeen)}});
  }
  lastSeen.reset();
}
}  // namespace out_parameters

// item() reads an activation, which works for every type.
namespace item {
struct Net : TwoLayers {
  float peak = 0;

  Tensor forward(const Tensor& x) {
    auto h = first(x);
    peak = h.flatten()[h.argmax()].item<float>();
    return last(h.tanh());
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto loss = torch::mse_loss(net.forward(s.x), s.y);
    descend(optimizer, loss, {{"peak", net.peak}});
  }
}
}  // namespace item

// forward() writes an activation through a float pointer, and the write must reach the next layer.
namespace typed_pointer {
struct Net : TwoLayers {
  std::pair<Tensor, Tensor> forward(const Tensor& x) {
    auto h = first(x);
    float* data = h.data_ptr<float>();
    for (int64_t row = 0; row < h.size(0); ++row) data[row * h.size(1)] = 3;
    return {last(h.tanh()), h.select(1, 0)};
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto [output, written] = net.forward(s.x);
    descend(optimizer, torch::mse_loss(output, s.y), {{"written", magnitude(written)}});
  }
}
}  // namespace typed_pointer

// Accessors read an activation inside the model and its result outside.
namespace accessor {
struct Net : TwoLayers {
  double total = 0;

  Tensor forward(const Tensor& x) {
    const auto h = first(x);
    const auto cells = h.accessor<float, 2>();
    total = 0;
    for (int64_t row = 0; row < cells.size(0); ++row) total += std::abs(cells[row][0]) + std::abs(cells[row][1]);
    return last(h.tanh());
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto output = net.forward(s.x);
    const auto cells = output.accessor<float, 2>();
    double total = 0;
    for (int64_t row = 0; row < cells.size(0); ++row) total += std::abs(cells[row][0]);
    descend(optimizer, torch::mse_loss(output, s.y), {{"inside", net.total}, {"outside", total}});
  }
}
}  // namespace accessor

// memcpy takes an activation's bytes for floats, and nothing would throw if they were not.
namespace untyped_pointer {
struct Net : TwoLayers {
  std::vector<float> copy;

  Tensor forward(const Tensor& x) {
    const auto h = first(x);
    copy.resize(h.numel());
    std::memcpy(copy.data(), h.data_ptr(), copy.size() * sizeof(float));
    return last(h.tanh());
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto loss = torch::mse_loss(net.forward(s.x), s.y);
    const auto copied = torch::tensor(net.copy);
    descend(optimizer, loss, {{"head", magnitude(copied.slice(0, 0, 128))}, {"tail", magnitude(copied.slice(0, 128))}});
  }
}
}  // namespace untyped_pointer

// The function that reads the activation's memory is defined in another file.
namespace reader_elsewhere {
struct Net : TwoLayers {
  double peak = 0;

  Tensor forward(const Tensor& x) {
    const auto h = first(x);
    peak = peakOf(h);
    return last(h.tanh());
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto loss = torch::mse_loss(net.forward(s.x), s.y);
    descend(optimizer, loss, {{"peak", net.peak}});
  }
}
}  // namespace reader_elsewhere

// The output is lent to an image class that, like cv::Mat, is told the element type.
namespace foreign_image {
struct FloatImage {
  int64_t rows, columns;
  void* pixels;

  double brightness() const {
    double total = 0;
    for (int64_t i = 0; i < rows * columns; ++i) total += std::abs(static_cast<float*>(pixels)[i]);
    return total;
  }
};

void run() {
  Mlp net;
  SGD optimizer(net->parameters(), 0.15);
  for (const Sample& s : samples()) {
    const auto output = net(s.x);
    const FloatImage image{output.size(0), output.size(1), output.data_ptr()};
    descend(optimizer, torch::mse_loss(output, s.y), {{"brightness", image.brightness()}});
  }
}
}  // namespace foreign_image

// Float arrays become tensors, one of them with an activation's options.
namespace from_blob {
struct Net : TwoLayers {
  std::vector<float> gains{0.5, 1, 1.5, 2, 0.5, 1, 1.5, 2};

  std::pair<Tensor, Tensor> forward(std::vector<float>& rows) {
    const auto h = first(torch::from_blob(rows.data(), {32, 4}));
    const auto gain = torch::from_blob(gains.data(), {8}, h.options());
    return {last((h * gain).tanh()), gain.clone()};
  }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) {
    std::vector<float> rows(s.x.data_ptr<float>(), s.x.data_ptr<float>() + s.x.numel());
    const auto [output, gain] = net.forward(rows);
    descend(optimizer, torch::mse_loss(output, s.y), {{"gain", magnitude(gain.slice(0, 0, 2))}});
  }
}
}  // namespace from_blob

// An autograd function with a product in each direction and a loop over float pointers.
namespace custom_function {
struct HalvedProduct : torch::autograd::Function<HalvedProduct> {
  static Tensor forward(torch::autograd::AutogradContext* context, const Tensor& h, const Tensor& weight) {
    context->save_for_backward({h, weight});
    auto product = h.mm(weight);
    float* data = product.data_ptr<float>();
    for (int64_t i = 0; i < product.numel(); ++i) data[i] /= 2;
    return product;
  }

  static std::vector<Tensor> backward(torch::autograd::AutogradContext* context, const std::vector<Tensor>& incoming) {
    const auto saved = context->get_saved_variables();
    return {incoming[0].mm(saved[1].t()) / 2, saved[0].t().mm(incoming[0]) / 2};
  }
};

struct Net : TwoLayers {
  Tensor mixer = register_parameter("mixer", 2 * torch::eye(8));

  Tensor forward(const Tensor& x) { return last(HalvedProduct::apply(first(x), mixer).tanh()); }
};

void run() {
  Net net;
  SGD optimizer(net.parameters(), 0.15);
  for (const Sample& s : samples()) descend(optimizer, torch::mse_loss(net.forward(s.x), s.y));
}
}  // namespace custom_function

// The loop is a template in a header, and two files instantiate it.
namespace loop_in_header {
struct Net : TwoLayers {
  Tensor forward(const Tensor& x) { return last(first(x)); }
};

void run() {
  trainElsewhere();
  Fitter<Net>().epoch();
}
}  // namespace loop_in_header

int main(int argc, char** argv) {
  const std::string name = chosenCase(argc, argv);
  if (name == "compound_results") compound_results::run();
  if (name == "user_struct") user_struct::run();
  if (name == "member_store") member_store::run();
  if (name == "out_parameters") out_parameters::run();
  if (name == "item") item::run();
  if (name == "typed_pointer") typed_pointer::run();
  if (name == "accessor") accessor::run();
  if (name == "untyped_pointer") untyped_pointer::run();
  if (name == "reader_elsewhere") reader_elsewhere::run();
  if (name == "foreign_image") foreign_image::run();
  if (name == "from_blob") from_blob::run();
  if (name == "custom_function") custom_function::run();
  if (name == "loop_in_header") loop_in_header::run();
}
