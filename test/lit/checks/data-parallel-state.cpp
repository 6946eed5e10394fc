// RUN: %shares
#include "data.h"

#include <chrono>
#include <map>

using Batch = data::Example<>;

Net net;
optim::Adam optimizer(net->parameters());

Tensor learn(const Tensor& x, const Tensor& y) {
  auto loss = torch::mse_loss(net(x), y);
  loss.backward();
  optimizer.step();
  return loss;
}

template <class... Values>
void show(const Values&...) {}

struct Stats {
  std::array<int, 4> hits{};
};

template <class Loader>
void totals(Loader& loader, Stats& stats, int64_t& errors) {
  int counts[4] = {};
  std::vector<std::vector<int>> pairs(4, std::vector<int>(4));
  std::map<int64_t, double> lossOf;
  // FIX:      std::map<int64_t, double> lossOf;
  // FIX-NEXT: {{^}}  mezzo::SumOverRanks all_counts(counts);
  // FIX-NEXT: {{^}}  mezzo::SumOverRanks all_pairs(pairs);
  // FIX-NEXT: {{^}}  mezzo::SumOverRanks all_stats_hits(stats.hits);
  // FIX-NEXT: {{^}}  mezzo::SumOverRanks all_lossOf(lossOf);
  // FIX-NEXT: {{^}}  mezzo::SumOverRanks all_errors(errors);
  // FIX-NEXT: {{^}}  for (
  for (Batch& batch : loader) {
    learn(batch.data, batch.target);
    const Tensor guess = batch.data.argmax(1);
    const auto labels = batch.target.accessor<int64_t, 1>();
    for (int64_t i = 0; i < labels.size(0); ++i) {
      const int64_t label = labels[i], guessed = guess[i].item<int64_t>();
      counts[label]++;
      // WARN: :[[@LINE-1]]:7: {{warning}}: 'counts' would cover one rank's share of the data; combine it with 'mezzo::SumOverRanks' after the loop [mezzo-data-parallel]
      auto& row = pairs.at(label);
      row[guessed] = row[guessed] + 1;
      stats.hits[label] += guess[i].eq(label).sum().item<int>();
      lossOf[label] += torch::mse_loss(batch.data[i], batch.target[i]).item<double>();
      if (label != guessed) ++errors;
      // WARN-COUNT-4: 'mezzo::SumOverRanks' after the loop [mezzo-data-parallel]
    }
  }
  // FIX:      stats.hits[label] += guess[i].eq(label).sum().item<int>();
  // FIX-NEXT: lossOf[label] += torch::mse_loss(batch.data[i], batch.target[i]).item<double>();
  // FIX-NEXT: ++errors;
  // FIX-NEXT: }
  // FIX-NEXT: }
  // FIX-NEXT: {{^}}  all_counts.combine();
  // FIX-NEXT: {{^}}  all_pairs.combine();
  // FIX-NEXT: {{^}}  all_stats_hits.combine();
  // FIX-NEXT: {{^}}  all_lossOf.combine();
  // FIX-NEXT: {{^}}  all_errors.combine();
  // FIX-NEXT: {{^}}  show(
  show(counts, pairs, lossOf);
}

template <class Loader>
void tensors(Loader& loader, Tensor one, Tensor put, Tensor added, Tensor scattered, Tensor read) {
  Tensor binned = torch::zeros({4});
  // FIX:      Tensor binned
  // FIX-NEXT: mezzo::SumOverRanks all_one(one);
  // FIX-NEXT: mezzo::SumOverRanks all_read(read);
  // FIX-NEXT: mezzo::SumOverRanks all_put(put);
  // FIX-NEXT: mezzo::SumOverRanks all_added(added);
  // FIX-NEXT: mezzo::SumOverRanks all_scattered(scattered);
  for (Batch& batch : loader) {
    learn(batch.data, batch.target);
    const Tensor t = batch.target, p = batch.data.argmax(1);
    for (int64_t i = 0; i < t.size(0); ++i) {
      one[t[i]][p[i]] += 1;
      read.index_put_({t[i], p[i]}, read.index({t[i], p[i]}) + 1);
    }
    put.index_put_({t, p}, torch::ones_like(t), true);
    added.view(-1).index_add_(0, t * 4 + p, torch::ones_like(t));
    scattered.scatter_add_(0, t, p.eq(t).to(torch::kLong));
    // WARN-COUNT-5: 'mezzo::SumOverRanks' after the loop [mezzo-data-parallel]
    binned += torch::bincount(t, {}, 4);
    // WARN: 'binned' {{.*}} [mezzo-data-parallel]
  }
  // FIX:      all_scattered.combine();
  // FIX-NEXT: binned = mezzo::global_sum(binned);
  show(binned);
}

template <class Loader>
void extremes(Loader& loader) {
  float most = 0, least = 1e9, worstBatch = 0, worstOf[4] = {};
  Tensor peaks = torch::zeros({2}), last;
  for (Batch& batch : loader) {
    last = learn(batch.data, batch.target);
    // WARN: 'last' {{.*}} 'mezzo::global_mean' after the loop [mezzo-data-parallel]
    most = std::max(most, batch.data.abs().max().item<float>());
    // WARN: 'most' {{.*}} 'mezzo::max_over_ranks' after the loop [mezzo-data-parallel]
    const float low = batch.data.min().item<float>();
    if (low < least) least = low;
    // WARN: 'least' {{.*}} 'mezzo::min_over_ranks' after the loop [mezzo-data-parallel]
    peaks = torch::maximum(peaks, batch.data.amax(0));
    for (int64_t i = 0; i < batch.data.size(0); ++i) {
      const int label = batch.target[i].item<int>();
      const float size = batch.data[i].norm().item<float>();
      worstOf[label] = size > worstOf[label] ? size : worstOf[label];
    }
    // WARN-COUNT-2: 'mezzo::max_over_ranks' after the loop [mezzo-data-parallel]
    worstBatch = std::max(worstBatch, last.item<float>());
    // WARN: this mean {{.*}} [mezzo-data-parallel]
  }
  // FIX:      worstBatch = std::max(worstBatch, mezzo::global_mean(last.item<float>()));
  // FIX-NEXT: {{^}}  }
  // FIX-NEXT: {{^}}  last = mezzo::global_mean(last);
  // FIX-NEXT: {{^}}  mezzo::max_over_ranks(most);
  // FIX-NEXT: {{^}}  mezzo::min_over_ranks(least);
  // FIX-NEXT: {{^}}  mezzo::max_over_ranks(peaks);
  // FIX-NEXT: {{^}}  mezzo::max_over_ranks(worstOf);
  // FIX-NEXT: {{^}}  show(
  show(most, least, worstBatch, worstOf, peaks, last);
}

template <class Loader>
void lists(Loader& loader) {
  std::vector<std::pair<float, int>> scored;
  std::vector<int64_t> labels, copied;
  std::vector<Tensor> guesses;
  Tensor rows = torch::empty({0});
  // FIX:      Tensor rows
  // FIX-NEXT: {{^}}  mezzo::ListOverRanks all_scored(scored);
  // FIX-NEXT: {{^}}  mezzo::ListOverRanks all_labels(labels);
  // FIX-NEXT: {{^}}  mezzo::ListOverRanks all_copied(copied);
  // FIX-NEXT: {{^}}  mezzo::ListOverRanks all_rows(rows);
  // FIX-NEXT: {{^}}  mezzo::RowsOverRanks all_guesses(guesses);
  // FIX-NEXT: {{^}}  for (
  // FIX-NEXT: {{^}}    all_scored.next_batch();
  // FIX-NEXT: {{^}}    all_labels.next_batch();
  // FIX-NEXT: {{^}}    all_copied.next_batch();
  // FIX-NEXT: {{^}}    all_rows.next_batch();
  // FIX-NEXT: {{^}}    learn(
  for (Batch& batch : loader) {
    learn(batch.data, batch.target);
    for (int64_t i = 0; i < batch.data.size(0); ++i)
      scored.emplace_back(batch.data[i].mean().item<float>(), batch.target[i].item<int>());
    // FIX: scored.emplace_back(batch.data[i].mean().item<float>(), batch.target[i].item<int>());
    const int64_t* first = batch.target.data_ptr<int64_t>();
    labels.insert(labels.end(), first, first + batch.target.numel());
    std::copy_n(first, batch.target.numel(), std::back_inserter(copied));
    rows = torch::cat({rows, batch.data});
    // WARN-COUNT-4: 'mezzo::ListOverRanks' after the loop [mezzo-data-parallel]
    guesses.push_back(batch.data.argmax(1));
    // WARN: 'guesses' {{.*}} 'mezzo::RowsOverRanks' after the loop [mezzo-data-parallel]
  }
  // FIX:      all_scored.combine();
  // FIX:      all_guesses.combine();
  // FIX-NEXT: mezzo::RowsOverRanks all_guesses2(guesses);
  for (Batch& batch : loader) {
    learn(batch.data, batch.target);
    guesses.push_back(batch.target);
    // WARN: 'guesses' {{.*}} 'mezzo::RowsOverRanks' after the loop [mezzo-data-parallel]
  }
  // FIX: all_guesses2.combine();
  show(scored, labels, copied, rows, guesses);
}

struct Matrix {
  int cells[4][4] = {};
  void update(const Tensor& t, const Tensor& p) {
    for (int64_t i = 0; i < t.size(0); ++i) ++cells[t[i].item<int>()][p[i].item<int>()];
    // WARN: :[[@LINE-1]]:47: warning: 'cells' covers only one rank's share of the data; if it is a sum over examples, combine it with 'mezzo::SumOverRanks' before it is read [mezzo-data-parallel]
  }
};

void keep(std::vector<Tensor>& kept, const Tensor& x) { kept.push_back(x); }
// WARN: 'kept' covers only {{.*}} 'mezzo::ListOverRanks' {{.*}} [mezzo-data-parallel]

// FIX:     void unproven(
// FIX-NOT: {{Ranks|over_ranks}}
template <class Loader>
void unproven(Loader& loader) {
  std::vector<int> running(4);
  std::vector<Tensor> history;
  Matrix matrix;
  float peaks = 0, widest = 0, worst = 0, slots[64];
  int worstLabel = 0, outliers = 0;
  for (Batch& batch : loader) {
    learn(batch.data, batch.target);
    matrix.update(batch.target, batch.data.argmax(1));
    keep(history, batch.target);
    for (int64_t i = 0; i < batch.data.size(0); ++i) {
      const float value = batch.data[i].item<float>();
      running[batch.target[i].item<int>()]++;
      // WARN: 'running' covers only {{.*}} [mezzo-data-parallel]
      slots[i] = value;
      // WARN: 'slots' covers only {{.*}} [mezzo-data-parallel]
      if (value > worst) {
        worst = value;
        // WARN: 'worst' covers only {{.*}} [mezzo-data-parallel]
        worstLabel = batch.target[i].item<int>();
        // WARN: 'worstLabel' covers only {{.*}} [mezzo-data-parallel]
      }
    }
    std::cout << running[0];
    peaks += batch.data.max().item<float>();
    // WARN: 'peaks' covers only {{.*}} [mezzo-data-parallel]
    widest = std::max(widest, batch.data.std().item<float>());
    // WARN: 'widest' covers only {{.*}} 'mezzo::max_over_ranks' {{.*}} [mezzo-data-parallel]
    if (batch.data.max().item<float>() > 9) ++outliers;
    // WARN: 'outliers' covers only {{.*}} [mezzo-data-parallel]
  }
  show(matrix.cells, history, slots, worst, worstLabel, peaks, widest, outliers);
}

template <class Loader>
void unsafe(Loader& loader, Stats* stats, const std::vector<Tensor>& fixed) {
  float shares[4] = {};
  for (Batch& batch : loader) {
    learn(batch.data, batch.target);
    const int64_t n = batch.data.size(0);
    for (int64_t i = 0; i < n; ++i) {
      const int label = batch.target[i].item<int>();
      if (stats) stats->hits[label]++;
      // WARN: 'stats->hits' covers only {{.*}} [mezzo-data-parallel]
      shares[label] += batch.data[i].item<float>() / n;
      // WARN: 'shares' covers only {{.*}} [mezzo-data-parallel]
    }
    fixed[0].index_add_(0, batch.target, batch.data);
    // WARN: 'fixed' covers only {{.*}} [mezzo-data-parallel]
  }
  show(shares, stats->hits, fixed);
}

template <class Loader>
void positions(Loader& loader) {
  std::vector<int64_t> wrong;
  std::vector<Tensor> found;
  float scores[64] = {};
  int64_t seen = 0;
  for (Batch& batch : loader) {
    learn(batch.data, batch.target);
    for (int64_t i = 0; i < batch.data.size(0); ++i) {
      if (batch.target[i].item<int>() > 0) wrong.push_back(seen + i);
      // WARN: 'wrong' covers only {{.*}} each example's number [mezzo-data-parallel]
      scores[seen + i] += batch.data[i].item<float>();
      // WARN: 'scores' covers only {{.*}} each example's number [mezzo-data-parallel]
      std::cout << batch.target[i].item<int>() << ',' << batch.data[i].item<float>();
      // WARN: this writes only one rank's examples; {{.*}} [mezzo-data-parallel]
    }
    found.push_back(batch.target.nonzero() + seen);
    // WARN: 'found' covers only {{.*}} each example's number [mezzo-data-parallel]
    seen += batch.data.size(0);
    // WARN: this count would cover {{.*}} [mezzo-data-parallel]
  }
  show(wrong, found, scores);
}

// The runtime merges a model's buffers, and knows the size of the rank's batch.
struct Counting : nn::Module {
  Tensor count = register_buffer("count", torch::zeros({1}));
  Tensor forward(const Tensor& x) {
    count += x.size(0);
    // FIX: count += x.size(0);
    return x;
  }
};

template <class Loader>
void buffers(Loader& loader) {
  Counting counting;
  auto cells = net->parameters()[0];
  const float first = cells.accessor<float, 2>()[0][0];
  // FIX: cells.accessor<float, 2>()[0][0];
  for (Batch& batch : loader) learn(counting.forward(batch.data) * first, batch.target);
}

void split(const Batch& batch, std::vector<Tensor>& parts) { parts.push_back(batch.data); }
void move(Batch& batch) { batch.data = batch.data.to(torch::kCPU); }

// None of this is a figure of the data.
template <class Loader>
void rightlyOwn(Loader& loader) {
  Tensor hidden = torch::zeros({2});
  std::vector<double> seconds;
  int steps[1] = {};
  for (Batch& batch : loader) {
    const auto start = std::chrono::steady_clock::now();
    batch.target = batch.target.to(torch::kCPU);
    move(batch);
    std::vector<Tensor> parts;
    split(batch, parts);
    hidden = hidden.detach() + parts[0];
    learn(hidden, batch.target);
    seconds.push_back(std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
    ++steps[0];
  }
  show(seconds, steps);
}

// FIX: int main()
int main() {
  auto loader = data::make_data_loader(Rows().map(data::transforms::Stack<>()), 4);
  // WARN: call 'mezzo::make_data_loader' [mezzo-data-parallel]
  Stats stats;
  int64_t errors = 0;
  Tensor a, b, c, d, e;
  totals(*loader, stats, errors);
  tensors(*loader, a, b, c, d, e);
  extremes(*loader);
  lists(*loader);
  unproven(*loader);
  unsafe(*loader, &stats, {});
  positions(*loader);
  buffers(*loader);
  rightlyOwn(*loader);
}
