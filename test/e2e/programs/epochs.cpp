// Keeps its figures and its files in the usual ways. The argument is the batch size.
#include <torch/torch.h>

#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>

namespace fs = std::filesystem;
using torch::Tensor;

struct Points : torch::data::Dataset<Points> {
  Tensor x, y;
  explicit Points(int64_t count) : x(torch::randn({count, 4})), y((x.sum(1) > 0).to(torch::kLong)) {}
  torch::data::Example<> get(size_t index) override { return {x[index], y[index]}; }
  std::optional<size_t> size() const override { return x.size(0); }
};

struct Meter {
  double sum = 0;
  int64_t count = 0;
  void update(double value, int64_t n) {
    sum += value * n;
    count += n;
  }
};

size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }

std::pair<Tensor, int64_t> score(torch::nn::Linear& model, const Tensor& x, const Tensor& y) {
  auto logits = model(x);
  return {torch::cross_entropy_loss(logits, y), logits.argmax(1).eq(y).sum().item<int64_t>()};
}

// It changes if the values change places.
double checksum(const Tensor& values) {
  return (values.flatten().to(torch::kDouble) * torch::arange(1, values.numel() + 1)).sum().item<double>();
}

int main(int argc, char** argv) {
  torch::manual_seed(0);
  const size_t batch_size = argc > 1 ? std::stoul(argv[1]) : 24;
  auto train_set = Points(102).map(torch::data::transforms::Stack<>());
  auto test_set = Points(48).map(torch::data::transforms::Stack<>());
  const size_t train_size = train_set.size().value(), test_size = test_set.size().value();
  using Sampler = torch::data::samplers::SequentialSampler;
  auto train = torch::data::make_data_loader<Sampler>(std::move(train_set), batch_size);
  auto test = torch::data::make_data_loader<Sampler>(std::move(test_set), batch_size);

  torch::nn::Linear model(4, 2);
  torch::optim::SGD optimizer(model->parameters(), 0.5);
  const size_t steps = ceil_div(train_size, batch_size);
  const bool is_new = fs::create_directory("run");
  size_t step = 0, seen = 0;
  double smoothed = 0;
  std::map<int64_t, int64_t> ever_seen;
  std::vector<int64_t> labels;
  for (int epoch = 1; epoch <= 3; ++epoch) {
    double weighted = 0, of_batches = 0;
    int64_t correct = 0, positive = 0;
    Tensor on_device = torch::zeros({});
    std::vector<double> losses;
    Meter meter;
    int64_t right[2] = {};
    Tensor confusion = torch::zeros({2, 2}, torch::kLong), binned = torch::zeros({2}, torch::kLong);
    float largest = 0, least = 1e9;
    std::vector<Tensor> guesses;
    for (auto& batch : *train) {
      optimizer.param_groups()[0].options().set_lr(0.25 * (1 + std::cos(M_PI * step++ / (3 * steps))));
      optimizer.zero_grad();
      auto [loss, hits] = score(model, batch.data, batch.target);
      loss.backward();
      optimizer.step();

      const auto n = batch.data.size(0);
      const double value = loss.item<double>();
      weighted += value * n;
      of_batches += value;
      correct += hits;
      on_device += loss.detach() * n;
      seen += n;
      smoothed = 0.9 * smoothed + 0.1 * value;
      losses.push_back(value);
      meter.update(value, n);
      for (int64_t i = 0; i < n; ++i) {
        if (batch.target[i].item<int64_t>() == 1) ++positive;
      }

      const Tensor logits = model(batch.data).detach(), guess = logits.argmax(1);
      confusion.index_put_({batch.target, guess}, torch::ones_like(guess), true);
      binned += torch::bincount(guess, {}, 2);
      largest = std::max(largest, logits.max().item<float>());
      guesses.push_back(guess);
      for (int64_t i = 0; i < n; ++i) {
        const int64_t label = batch.target[i].item<int64_t>();
        const float score = logits[i][label].item<float>();
        right[label] += guess[i].eq(label).sum().item<int64_t>();
        ever_seen[label]++;
        labels.push_back(label);
        if (score < least) least = score;
      }
    }

    Meter test_meter;
    int64_t test_correct = 0;
    for (auto& batch : *test) {
      const torch::NoGradGuard no_grad;
      auto [loss, hits] = score(model, batch.data, batch.target);
      test_meter.update(loss.item<double>(), batch.data.size(0));
      test_correct += hits;
    }

    torch::save(model, "run/model.tmp");
    fs::rename("run/model.tmp", "run/model.pt");  // the usual atomic checkpoint
    std::ofstream("run/log", std::ios::app) << epoch << "\n";
    std::ifstream log("run/log");
    const auto lines = std::count(std::istreambuf_iterator<char>(log), {}, '\n');

    std::printf("loss %.9g by_batch %.9g on_device %.9g listed %.9g meter %.9g smoothed %.9g ", weighted / train_size,
                of_batches / steps, on_device.item<double>() / train_size,
                std::accumulate(losses.begin(), losses.end(), 0.0), meter.sum / train_size, smoothed);
    std::printf("correct %ld positive %ld seen %zu steps %zu ", correct, positive, seen, steps);
    std::printf("right %ld ever_seen %ld confusion %.9g binned %.9g largest %.9g least %.9g ", right[1], ever_seen[1],
                checksum(confusion), checksum(binned), largest, least);
    std::printf("labels %.9g guesses %.9g second_batch %.9g ", checksum(torch::tensor(labels)),
                checksum(torch::cat(guesses)), checksum(guesses[1]));
    std::printf("test_loss %.9g test_correct %ld is_new %d lines %ld\n", test_meter.sum / test_size, test_correct,
                is_new, lines);
  }
}
