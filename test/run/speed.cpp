// Times the transport between CPU ranks: `mezzo-run -n 2 speed [--busy]`. With --busy each rank
// also has a thread that computes, as in training.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <ctime>
#include <string>
#include <thread>
#include <vector>

#include "transport/transport.h"

namespace mezzo::test {
namespace {

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

template <class Work>
double median_seconds(int rounds, const Work& work) {
  std::vector<double> times(rounds);
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    work();
    time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  return median(times);
}

double thread_seconds() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return static_cast<double>(used.tv_sec) + 1e-9 * static_cast<double>(used.tv_nsec);
}

// From the last rank's arrival until this one goes on. They share a clock.
double median_delay(transport::Transport& link, const transport::Place& place) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> delays(201);
  std::vector<Clock::time_point> arrivals(place.world_size);
  for (double& delay : delays) {
    if (place.rank > 0) std::this_thread::sleep_for(std::chrono::milliseconds(1));
    const Clock::time_point now = Clock::now();
    link.exchange(&now, arrivals.data(), sizeof now);
    const Clock::time_point last = *std::max_element(arrivals.begin(), arrivals.end());
    delay = std::chrono::duration<double>(Clock::now() - last).count();
  }
  return median(delays);
}

void measure() {
  const transport::Place place = transport::find_place();
  const auto link = transport::connect(place, std::nullopt);
  constexpr size_t kRowBytes = size_t{32} << 20;
  std::vector<char> rows(kRowBytes * place.world_size, 1);
  std::vector<char> terms(rows.size(), 1);
  const auto exchange = [&] { link->exchange(rows.data(), terms.data(), 64); };
  const auto print_rate = [&](const char* name, int copied_rows, const auto& work) {
    exchange();
    std::printf("%s: %.1f GB/s\n", name, 1e-9 * copied_rows * kRowBytes / median_seconds(21, work));
  };

  constexpr int kBurst = 100;
  const double burst = median_seconds(21, [&] {
    for (int i = 0; i < kBurst; ++i) exchange();
  });
  std::printf("exchange of 64 bytes: %.1f us\n", 1e6 * burst / kBurst);
  std::printf("delay after waiting 1 ms: %.0f us\n", 1e6 * median_delay(*link, place));
  print_rate("all_gather", place.world_size - 1, [&] { link->all_gather(rows.data(), kRowBytes); });
  print_rate("reduce_scatter", place.world_size, [&] {
    link->reduce_scatter(rows.data(), terms.data(), kRowBytes / 2, kernels::Dtype::bf16);
  });
  print_rate("memcpy", place.world_size,
             [&] { std::memcpy(terms.data(), rows.data(), rows.size()); });

  const double before = thread_seconds();
  if (place.rank > 0) std::this_thread::sleep_for(std::chrono::seconds(1));
  exchange();
  std::printf("waiting for 1 s: %.1f%% of a core\n", 100 * (thread_seconds() - before));
  link->close();
}

}  // namespace
}  // namespace mezzo::test

int main(int count, char** words) {
  const bool is_busy = count > 1 && std::string(words[1]) == "--busy";
  std::atomic<bool> done = false;
  std::thread measuring([&] {
    mezzo::test::measure();
    done = true;
  });
  while (is_busy && !done) {
  }
  measuring.join();
}
