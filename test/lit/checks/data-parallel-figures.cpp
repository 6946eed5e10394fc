// RUN: %shares
#include "data.h"

// WARN-COUNT-19: [mezzo-data-parallel]

constexpr size_t kExamples = 1000, kTests = 200, kBatch = 8;
constexpr size_t kSteps = (kExamples + kBatch - 1) / kBatch;
constexpr size_t kAllSteps = 3 * kSteps;
constexpr size_t kTestSteps = kTests / kBatch;
// FIX:      {{^}}constexpr size_t kExamples
// FIX-NEXT: {{^}}const size_t kSteps = (kExamples + mezzo::global_count(kBatch) - 1) / mezzo::global_count(kBatch);
// FIX-NEXT: {{^}}const size_t kAllSteps = 3 * kSteps;
// FIX-NEXT: {{^}}constexpr size_t kTestSteps = kTests / kBatch;

struct Some : data::Dataset<Some> {
  size_t count;
  explicit Some(size_t count) : count(count) {}
  data::Example<> get(size_t) override { return {torch::ones(2), torch::ones(2)}; }
  std::optional<size_t> size() const override { return count; }
};
using Stack = data::transforms::Stack<>;

Net net;
optim::Adam optimizer(net->parameters());

Tensor learn(const Tensor& x, const Tensor& y) {
  auto loss = torch::mse_loss(net(x), y);
  loss.backward();
  optimizer.step();
  return loss;
}

struct Meter {
  double sum = 0;
  void add(double value, int64_t n) { sum += value * n; }
  // FIX: void add(double value, int64_t n) { sum += value * n; }
  void addLoss(const Tensor& loss) { sum += loss.item<double>(); }
  // FIX-NEXT: { sum += mezzo::global_mean(loss.item<double>()); }
};

template <class Loader>
double afterTheLoop(Loader& loader) {
  double weighted = 0, means = 0, summed = 0;
  int64_t correct = 0, batches = 0, positive = 0;
  for (auto& batch : loader) {
    auto loss = learn(batch.data, batch.target);
    weighted += loss.template item<double>() * batch.data.size(0);
    means = means + loss.template item<double>();
    summed += torch::mse_loss(batch.data, batch.target, at::Reduction::Sum).template item<double>();
    correct += batch.data.eq(batch.target).sum().template item<int64_t>();
    ++batches;
    for (int64_t i = 0; i < batch.target.size(0); ++i)
      if (batch.target[i].template item<float>() > 0) ++positive;
  }
  // FIX:      weighted += loss.template item<double>() * batch.data.size(0);
  // FIX:      ++positive;
  // FIX-NEXT: {{^}}  }
  // FIX-NEXT: {{^}}  weighted = mezzo::global_sum(weighted);
  // FIX-NEXT: {{^}}  means = mezzo::global_mean(means);
  // FIX-NEXT: {{^}}  summed = mezzo::global_sum(summed);
  // FIX-NEXT: {{^}}  correct = mezzo::global_sum(correct);
  // FIX-NEXT: {{^}}  positive = mezzo::global_sum(positive);
  // FIX-NEXT: {{^}}  return
  return weighted + means / batches + summed + correct + positive;
}

template <class Loader>
void inTheLoop(Loader& loader, Loader& tests, size_t batchSize, Meter& meter) {
  double running = 0, timed = 0;
  std::vector<float> losses;
  int step = 0;
  for (data::Example<>& batch : loader) {
    // FIX: for (data::Example<>& batch : mezzo::batches_of(loader)) {
    const int64_t n = batch.data.size(0);
    Tensor loss = learn(batch.data.view({n, -1}), batch.target);
    // FIX:      const int64_t n = batch.data.size(0);
    // FIX-NEXT: learn(batch.data.view({n, -1}), batch.target);
    if (!std::isfinite(loss.item<float>())) break;
    // FIX-NEXT: if (!std::isfinite(mezzo::global_mean(loss.item<float>()))) break;
    running += loss.item<double>() * batchSize;
    // FIX-NEXT: running += mezzo::global_mean(loss.item<double>()) * mezzo::global_count(batchSize);
    if (++step % 10 == 0) std::cout << running << step * n << loss;
    // FIX-NEXT: std::cout << running << step * mezzo::global_count(n) << mezzo::global_mean(loss);
    losses.push_back(loss.item<float>());
    // FIX-NEXT: losses.push_back(mezzo::global_mean(loss.item<float>()));
    meter.add(loss.item<double>(), n);
    // FIX-NEXT: meter.add(mezzo::global_mean(loss.item<double>()), mezzo::global_count(n));
    meter.addLoss(loss);

    // Not every rank need get to these.
    if (std::time(nullptr) % 60 == 0) std::printf("%f", loss.item<double>());
    // FIX: std::printf("%f", loss.item<double>());
    if (std::rand() % 2 == 0) std::cout << (timed += loss.item<double>()) << timed;
    // WARN: :[[@LINE-1]]:45: warning: 'timed' covers only one rank's share of the data; {{.*}} [mezzo-data-parallel]
    // FIX-NEXT: (timed += loss.item<double>())
    for (data::Example<>& test : tests) meter.add(test.data.mean().item<double>(), batchSize);
    // FIX-NEXT: meter.add(test.data.mean().item<double>(), batchSize);
  }
}

size_t ceilDiv(size_t a, size_t b) { return (a + b - 1) / b; }
// FIX: { return (a + b - 1) / b; }

int main() {
  auto training = Some(kExamples).map(Stack());
  auto testing = Some(kTests).map(Stack());
  const size_t steps = ceilDiv(*training.size(), kBatch), testSteps = ceilDiv(*testing.size(), kBatch);
  // FIX: steps = ceilDiv(*training.size(), mezzo::global_count(kBatch)), testSteps = ceilDiv(*testing.size(), kBatch);
  std::cout << steps * kBatch << testSteps * kBatch;
  // FIX-NEXT: << steps * mezzo::global_count(kBatch) << testSteps * kBatch;
  constexpr size_t kSlots = kExamples / kBatch;
  // WARN-COUNT-2: [mezzo-data-parallel]
  // WARN: :[[@LINE-2]]:41: warning: this covers one rank's batch, {{.*}} it may have to be a constant [mezzo-data-parallel]
  // WARN-COUNT-4: [mezzo-data-parallel]
  std::array<float, kSlots> slots;
  // FIX-NEXT: constexpr size_t kSlots = kExamples / kBatch;

  auto loader = data::make_data_loader(training, data::DataLoaderOptions().batch_size(kBatch).workers(0));
  auto tests = data::make_data_loader(testing, kBatch);
  Meter meter;
  afterTheLoop(*loader);
  inTheLoop(*loader, *tests, kBatch, meter);

  Rows rows;
  auto literal = data::make_data_loader(rows, 32);
  std::cout << (rows.size().value() + 31) / 32;
  // FIX: (rows.size().value() + (mezzo::global_count(31 + 1) - 1)) / mezzo::global_count(32);
  for (auto& batch : *literal) learn(batch[0].data, batch[0].target);
}
