// A DeepSpeed config, checked and with its defaults filled in. Nothing here needs LibTorch.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "mezzo/kernels/backend.h"
#include "mezzo/kernels/loss_scale.h"

namespace mezzo::config {

enum class PrecisionRequest {
  fp32,
  fp16,
  bf16,
  automatic,       ///< Both types are "auto".
  fp16_if_native,  ///< Only that one is, and the other choice is fp32.
  bf16_if_native,
  device_default,  ///< torch_autocast with no dtype: fp16 on a GPU, bf16 on a CPU.
};

struct Batch {
  int64_t accumulation_steps = 1;
  /// Samples in one update, over all ranks. Unknown if the file leaves the batch to the program.
  std::optional<int64_t> samples;
  std::optional<int64_t> micro_batch;
};

enum class OptimizerType { adam, adamw, sgd, adagrad, lion, lamb };

/// `adam` has L2 decay, so the file's "Adam" is `adamw` unless it turns adam_w_mode off.
struct Optimizer {
  OptimizerType type = OptimizerType::adamw;
  double rate = 1e-3;
  double weight_decay = 0;
  std::array<double, 2> betas{0.9, 0.999};
  double epsilon = 1e-8;
  bool bias_correction = true;
  bool amsgrad = false;
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  double rate_decay = 0;
  double initial_accumulator = 0;
  double max_coefficient = 10;
  double min_coefficient = 0.01;
  bool epsilon_inside_sqrt = false;
};

struct Output {
  std::string folder;  ///< `output_path/job_name`
};

struct Logging {
  int64_t steps_per_print = 0;  ///< 0 for never.
  bool wall_clock_breakdown = false;
  std::optional<Output> csv;
  std::optional<Output> tensorboard;
};

/// Sizes count elements. `inf` in the file is INT64_MAX.
struct Zero {
  int stage = 0;
  bool offloads_optimizer = false;
  bool offloads_parameters = false;
  /// Both are at least 1. DeepSpeed's default, 5e8, would leave nothing to overlap.
  int64_t reduce_bucket = 1 << 23;
  int64_t gather_bucket = 1 << 23;
  int64_t prefetch = 50'000'000;
  int64_t parameter_persistence = 100'000;
  int64_t model_persistence = INT64_MAX;
  int64_t max_live = 1'000'000'000;
  int64_t reuse_distance = 1'000'000'000;
  bool overlaps = true;
  bool pins_memory = true;  ///< False if either section that offloads says so.
  /// Of gradients. If unset, the weights' type at stages 1 to 3, and fp32 at stage 0.
  std::optional<kernels::Dtype> communication_type;
};

struct Scheduler;  // See config/schedule.h.

struct Config {
  std::string name;  ///< The file, for messages.
  PrecisionRequest precision = PrecisionRequest::fp32;
  /// For a run in fp16, whether the file or MEZZO_PRECISION chose it.
  kernels::LossScalePolicy loss_scale;
  Batch batch;
  std::optional<double> gradient_clipping;
  std::optional<Optimizer> optimizer;
  std::shared_ptr<const Scheduler> scheduler;  ///< Null if there is none.
  Logging logging;
  Zero zero;
  /// Each is `FILE:LINE: key: text`.
  std::vector<std::string> warnings;
};

/// What the program knows that the file does not.
struct Context {
  int world_size = 1;
  /// Its own optimizer wins, so the file's need not be one that mezzo has.
  bool has_optimizer = false;
  /// JSON text for keys that are "auto" or absent, by dotted path.
  std::map<std::string, std::string> values;
};

/// These throw mezzo::Error with every fault's file, line and key.
Config read_file(const std::string& path, const Context& context);
Config read_text(const std::string& name, const std::string& bytes, const Context& context);

}  // namespace mezzo::config
