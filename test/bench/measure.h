// The benchmark's device, clock and memory gauge. With -DWITH_CUDA the device is the GPU.
#pragma once

#include <torch/csrc/autograd/profiler_kineto.h>
#include <torch/torch.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <set>

#ifdef WITH_CUDA
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
constexpr auto kDevice = torch::kCUDA;
inline void synchronize() { torch::cuda::synchronize(); }
inline void chooseDevice(int localRank) {
  at::globalContext().lazyInitDevice(kDevice);
  c10::cuda::set_device(static_cast<c10::DeviceIndex>(localRank % c10::cuda::device_count()));
}
inline double peakGiB() {
  return c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device()).allocated_bytes[0].peak / 0x1p30;
}
#else
#include <sys/resource.h>
constexpr auto kDevice = torch::kCPU;
inline void synchronize() {}
inline void chooseDevice(int /*localRank*/) {}
inline double peakGiB() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) / 0x1p20;
}
#endif

template <class Work>
double millisecondsOf(Work work) {
  synchronize();
  const auto start = std::chrono::steady_clock::now();
  work();
  synchronize();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

struct Timing {
  double first, median;
};

// The median is of five samples, after one that warms up.
template <class Work>
Timing timeSteps(Work work, int stepsPerSample = kDevice == torch::kCUDA ? 10 : 1) {
  const auto repeat = [&](int steps) {
    for (int i = 0; i < steps; ++i) work();
  };
  const double first = millisecondsOf([&] { repeat(1); });
  repeat(stepsPerSample - 1);
  std::vector<double> samples(5);
  for (double& sample : samples) sample = millisecondsOf([&] { repeat(stepsPerSample); }) / stepsPerSample;
  std::sort(samples.begin(), samples.end());
  return {first, samples[samples.size() / 2]};
}

// Times `update(limit)` on the last step's gradients. The limit shrinks, or there would be nothing left to clip.
template <class Update>
double updateMilliseconds(Update update) {
  // Unscaled again and again, a GPU's gradients vanish. A limit under the clip's epsilon still acts on them.
  double limit = kDevice == torch::kCUDA ? 1e-7 : 0.01;
  return timeSteps([&] { update(limit *= 0.9); }).median;
}

// Profiles one more step, if BENCH_TRACE names a file for it.
template <class Work>
void traceIfAsked(Work work) {
  const char* file = std::getenv("BENCH_TRACE");
  if (file == nullptr) return;
  namespace profiler = torch::autograd::profiler;
  using torch::profiler::impl::ActivityType;
  const torch::profiler::impl::ProfilerConfig config(torch::profiler::impl::ProfilerState::KINETO);
  std::set activities{ActivityType::CPU};
  if (kDevice == torch::kCUDA) activities.insert(ActivityType::CUDA);
  profiler::prepareProfiler(config, activities);
  profiler::enableProfiler(config, activities);
  work();
  synchronize();
  profiler::disableProfiler()->save(file);
}

inline void report(const Timing& step, double update, double idle, double peak, double loss) {
  std::printf("first_ms %.4f step_ms %.4f update_ms %.4f idle_gib %.5f peak_gib %.5f loss %.4f\n", step.first,
              step.median, update, idle, peak, loss);
}
