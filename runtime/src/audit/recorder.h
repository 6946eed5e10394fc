#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <chrono>
#include <mutex>
#include <vector>

#include "audit/channel.h"
#include "autocast/precision/sites.h"

namespace mezzo::detail::audit {

class Context;

/// Fills in the record of the current step. Its own work is left out of the step's time.
class StepRecorder {
 public:
  void add_losses(const std::vector<at::Tensor>& roots);
  /// `gradients` has one tensor for each parameter. Some may be undefined.
  void add_gradients(Context& context, const std::vector<at::Tensor>& parameters,
                     const std::vector<at::Tensor>& gradients);
  /// After the last step that was asked for, it does not return on rank 0.
  void finish_step(Context& context, const std::vector<at::Tensor>& parameters, bool skipped,
                   double scale);

  /// Takes the results of an outermost region. In an inference run, that counts as a step.
  void add_results(Context& context, const std::vector<at::Tensor>& results);
  void add_decision(Context& context, const autocast::Decision& decision);

  bool withholds_step(Context& context);

 private:
  using Clock = std::chrono::steady_clock;
  class Pause;

  void send_step(Context& context);
  void introduce(Context& context, const std::vector<at::Tensor>& parameters);
  void nudge(Context& context, const std::vector<at::Tensor>& parameters);

  std::mutex mutex_;
  int parameters_ = 0;
  int optimizers_ = 0;
  std::atomic<int> steps_{0};
  std::atomic<int> regions_{0};
  c10::Device device_ = c10::kCPU;
  record::Step step_;
  Clock::time_point resumed_ = Clock::now();
};

}  // namespace mezzo::detail::audit
