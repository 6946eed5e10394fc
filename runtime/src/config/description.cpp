#include "config/description.h"

#include <algorithm>

#include "config/schedule.h"
#include "config/value.h"
#include "config/wording.h"

namespace mezzo::config {
namespace {

constexpr const char* left_to_program = "the program's";

const char* precision_in_words(PrecisionRequest request) {
  switch (request) {
    case PrecisionRequest::fp16:
      return "fp16";
    case PrecisionRequest::bf16:
      return "bf16";
    case PrecisionRequest::automatic:
      return "bf16 or fp16 if the hardware has it, else fp32";
    case PrecisionRequest::fp16_if_native:
      return "fp16 if the hardware has it, else fp32";
    case PrecisionRequest::bf16_if_native:
      return "bf16 if the hardware has it, else fp32";
    case PrecisionRequest::device_default:
      return "fp16 on a GPU, bf16 on a CPU";
    case PrecisionRequest::fp32:
      break;
  }
  return "fp32";
}

const char* communication_in_words(const Zero& zero) {
  if (!zero.communication_type) return zero.stage == 0 ? "fp32" : "the weights' type";
  if (zero.communication_type == kernels::Dtype::fp16) return "fp16";
  return zero.communication_type == kernels::Dtype::bf16 ? "bf16" : "fp32";
}

class Description {
 public:
  explicit Description(const Config& config) : config_(config) {}

  std::string write() {
    line("precision", precision_in_words(config_.precision));
    loss_scale();
    const auto size = [](std::optional<int64_t> n) {
      return n ? std::to_string(*n) : left_to_program;
    };
    line("train_batch_size", size(config_.batch.samples));
    line("train_micro_batch_size_per_gpu", size(config_.batch.micro_batch));
    line("gradient_accumulation_steps", size(config_.batch.accumulation_steps));
    const auto& clipping = config_.gradient_clipping;
    line("gradient_clipping", clipping ? show(*clipping) : "none but the program's own");
    optimizer();
    scheduler();
    zero();
    const Logging& logging = config_.logging;
    line("steps_per_print", logging.steps_per_print > 0 ? size(logging.steps_per_print) : "never");
    line("wall_clock_breakdown", logging.wall_clock_breakdown ? "true" : "false");
    line("csv_monitor", logging.csv ? logging.csv->folder : "off");
    line("tensorboard", logging.tensorboard ? logging.tensorboard->folder : "off");
    return text_;
  }

 private:
  void line(const std::string& name, const std::string& value) {
    text_ += name + ": " + value + "\n";
  }

  void detail(const std::string& name, const std::string& value) { line("  " + name, value); }

  void number(const std::string& name, double value) { detail(name, show(value)); }
  void count(const std::string& name, int64_t value) { detail(name, std::to_string(value)); }
  void flag(const std::string& name, bool value) { detail(name, value ? "true" : "false"); }

  void numbers(const std::string& name, const PerGroup& list) {
    std::string items;
    for (const double value : list.values) items += (items.empty() ? "" : ", ") + show(value);
    detail(name, list.is_list ? "[" + items + "]" : items);
  }

  void loss_scale() {
    const PrecisionRequest request = config_.precision;
    const kernels::LossScalePolicy& policy = config_.loss_scale;
    if (request == PrecisionRequest::fp32 || request == PrecisionRequest::bf16 ||
        request == PrecisionRequest::bf16_if_native) {
      return;
    }
    if (policy.is_fixed()) {
      line("loss_scale", "fixed at " + show(policy.initial_scale));
      return;
    }
    line("loss_scale", "dynamic");
    number("initial_scale", policy.initial_scale);
    number("min_loss_scale", policy.min_scale);
    count("loss_scale_window", policy.growth_interval);
    count("hysteresis", policy.hysteresis);
    flag("consecutive_hysteresis", policy.consecutive_hysteresis);
  }

  void optimizer() {
    if (!config_.optimizer) {
      line("optimizer", left_to_program);
      return;
    }
    const Optimizer& settings = *config_.optimizer;
    const auto begin = [&](const char* name) {
      line("optimizer", name);
      number("lr", settings.rate);
      number("weight_decay", settings.weight_decay);
    };
    const auto betas = [&] {
      numbers("betas", {{settings.betas[0], settings.betas[1]}, true, ""});
    };
    const auto begin_like_adam = [&](const char* name) {
      begin(name);
      betas();
      number("eps", settings.epsilon);
      flag("bias_correction", settings.bias_correction);
    };
    switch (settings.type) {
      case OptimizerType::adam:
      case OptimizerType::adamw:
        begin_like_adam(settings.type == OptimizerType::adam ? "Adam, with L2 decay" : "AdamW");
        flag("amsgrad", settings.amsgrad);
        break;
      case OptimizerType::lamb:
        begin_like_adam("Lamb");
        number("max_coeff", settings.max_coefficient);
        number("min_coeff", settings.min_coefficient);
        flag("eps_inside_sqrt", settings.epsilon_inside_sqrt);
        break;
      case OptimizerType::lion:
        begin("Lion");
        betas();
        break;
      case OptimizerType::sgd:
        begin("SGD");
        number("momentum", settings.momentum);
        number("dampening", settings.dampening);
        flag("nesterov", settings.nesterov);
        break;
      case OptimizerType::adagrad:
        begin("Adagrad");
        number("eps", settings.epsilon);
        number("lr_decay", settings.rate_decay);
        number("initial_accumulator_value", settings.initial_accumulator);
        break;
    }
  }

  void zero() {
    const Zero& settings = config_.zero;
    const auto size = [&](const char* name, int64_t elements) {
      detail(name, elements == INT64_MAX ? "unlimited" : std::to_string(elements));
    };
    line("zero_optimization", "stage " + std::to_string(settings.stage));
    detail("offload_optimizer", settings.offloads_optimizer ? "cpu" : "none");
    detail("offload_param", settings.offloads_parameters ? "cpu" : "none");
    if (settings.offloads_optimizer || settings.offloads_parameters) {
      flag("pin_memory", settings.pins_memory);
    }
    flag("overlap_comm", settings.overlaps);
    size("reduce_bucket_size", settings.reduce_bucket);
    if (settings.stage > 0) size("allgather_bucket_size", settings.gather_bucket);
    if (settings.stage == 3) {
      size("stage3_prefetch_bucket_size", settings.prefetch);
      size("stage3_param_persistence_threshold", settings.parameter_persistence);
      size("stage3_model_persistence_threshold", settings.model_persistence);
      size("stage3_max_live_parameters", settings.max_live);
      size("stage3_max_reuse_distance", settings.reuse_distance);
    }
    line("communication_data_type", communication_in_words(settings));
  }

  void scheduler() {
    if (!config_.scheduler) {
      line("scheduler", "none");
      return;
    }
    std::visit([this](const auto& settings) { this->shape(settings); }, config_.scheduler->shape);
    count("last_batch_iteration", config_.scheduler->last_batch_iteration);
  }

  void ramp(const Ramp& settings) {
    if (!settings.is_on) return detail("warmup_num_steps", "none");
    count("warmup_num_steps", std::max<int64_t>(2, settings.steps));
    detail("warmup_type", settings.linear ? "linear" : "log");
  }

  void shape(const Warmup& settings) {
    line("scheduler", settings.total_steps ? "WarmupDecayLR" : "WarmupLR");
    numbers("warmup_min_lr", settings.min_rate);
    if (settings.max_rate) {
      numbers("warmup_max_lr", *settings.max_rate);
    } else {
      detail("warmup_max_lr", "the optimizer's lr");
    }
    ramp(settings.ramp);
    if (settings.total_steps) count("total_num_steps", *settings.total_steps);
  }

  void shape(const WarmupCosine& settings) {
    line("scheduler", "WarmupCosineLR");
    number("warmup_min_ratio", settings.warmup_min_ratio);
    number("cos_min_ratio", settings.cosine_min_ratio);
    ramp(settings.ramp);
    if (settings.total_steps) count("total_num_steps", *settings.total_steps);
  }

  void shape(const OneCycle& settings) {
    line("scheduler", "OneCycle");
    numbers("cycle_min_lr", settings.min_rate);
    numbers("cycle_max_lr", settings.max_rate);
    number("cycle_first_step_size", settings.up.steps);
    number("cycle_second_step_size", settings.down.steps);
    count("cycle_first_stair_count", settings.up.stairs);
    count("cycle_second_stair_count", settings.down.stairs);
    number("decay_step_size", settings.decay_steps);
    number("decay_lr_rate", settings.decay_rate);
    flag("cycle_momentum", settings.momentum.has_value());
    if (!settings.momentum) return;
    numbers("cycle_min_mom", settings.momentum->min);
    numbers("cycle_max_mom", settings.momentum->max);
    number("decay_mom_rate", settings.momentum->decay_rate);
  }

  void shape(const RangeTest& settings) {
    line("scheduler", "LRRangeTest");
    numbers("lr_range_test_min_lr", settings.min_rate);
    number("lr_range_test_step_size", settings.steps);
    number("lr_range_test_step_rate", settings.step_rate);
    flag("lr_range_test_staircase", settings.staircase);
  }

  const Config& config_;
  std::string text_;
};

}  // namespace

std::string describe(const Config& config) { return Description(config).write(); }

}  // namespace mezzo::config
