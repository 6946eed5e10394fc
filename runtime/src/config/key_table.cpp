#include "config/key_table.h"

#include <algorithm>
#include <cstdint>
#include <limits>

namespace mezzo::config {
namespace {

constexpr double unbounded = std::numeric_limits<double>::infinity();
constexpr double largest_int32 = std::numeric_limits<int32_t>::max();
constexpr double largest_float = std::numeric_limits<float>::max();

constexpr Range from_zero{0};
constexpr Range from_one{1};
constexpr Range above_zero{0, unbounded, true};
constexpr Range zero_to_infinity{0, unbounded, false, false, true};
constexpr Range zero_to_one{0, 1};
constexpr Range below_one{0, 1, false, true};
constexpr Range float_from_zero{0, largest_float};

bool is_given(const Value&) { return true; }
bool is_true(const Value& value) { return value.flag; }
bool is_false(const Value& value) { return !value.flag; }
bool is_above_zero(const Value& value) { return value.number > 0; }
bool is_above_one(const Value& value) { return value.number > 1; }
bool has_keys(const Value& value) { return !value.children.empty(); }

/// A value that is not a valid boolean counts as on, so that the feature is still reported.
bool is_switched_on(const Value* value) {
  if (value == nullptr || value->kind == Value::Kind::null || value->is_auto()) return false;
  return as_flag(*value).value_or(true);
}

bool is_enabled(const Value& section) { return is_switched_on(section.child("enabled")); }

bool has_enabled_part(const Value& section) {
  return is_enabled(section) ||
         std::any_of(section.children.begin(), section.children.end(), has_enabled_part);
}

/// For a section that is on whenever it has keys, unless its `enabled` is false.
bool is_in_use(const Value& section) {
  return section.child("enabled") != nullptr ? is_enabled(section) : has_keys(section);
}

/// Whether a section of `tensor_parallel` or `expert_parallel` splits the model.
bool splits_model(const Value& section) {
  for (const char* name : {"autotp_size", "autoep_size", "tp_size"}) {
    const Value* size = section.child(name);
    if (size != nullptr && as_number(*size).value_or(Value{}).number > 1) return true;
  }
  return is_enabled(section) ||
         std::any_of(section.children.begin(), section.children.end(), splits_model);
}

std::string lacks(const std::string& feature, const std::string& way_out = "turn it off") {
  return "mezzo has no " + feature + "; " + way_out;
}

bool is_among(const std::string& name, const Names& names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

}  // namespace

const Names& optimizer_types() {
  static const Names types{"Adam", "AdamW", "SGD", "Adagrad", "Lion", "Lamb"};
  return types;
}

const Names& scheduler_types() {
  static const Names types{"WarmupLR", "WarmupDecayLR", "WarmupCosineLR", "OneCycle",
                           "LRRangeTest"};
  return types;
}

KeyTable::KeyTable(const std::string& optimizer_type, const std::string& scheduler_type) {
  add_general();
  add_missing_features();
  add_precision();
  add_zero();
  add_offload();
  add_outputs();
  add_tuning();
  add_optimizer(optimizer_type);
  add_scheduler(scheduler_type);
}

const Key* KeyTable::find(const std::string& section, const std::string& name) const {
  if (name.find('.') != std::string::npos) return nullptr;
  const std::string path = section.empty() ? name : section + "." + name;
  for (const Key& key : keys_) {
    if (key.path == path || (is_among(name, key.other_names) && key.section() == section)) {
      return &key;
    }
  }
  return nullptr;
}

Key& KeyTable::open(const std::string& path, Type type) {
  section_ = path + ".";
  return keys_.emplace_back(path, type);
}

Key& KeyTable::add(const std::string& name, Type type, Range range) {
  return keys_.emplace_back(section_ + name, type, range);
}

void KeyTable::add_all(const Names& names, Type type, Range range) {
  for (const std::string& name : names) add(name, type, range);
}

void KeyTable::add_missing_flags(const Names& names, const std::string& feature) {
  for (const std::string& name : names) add(name, Type::flag).refused_if(is_true, lacks(feature));
}

void KeyTable::add_general() {
  add_all({"train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"},
          Type::integer, {1, largest_int32});
  add("gradient_clipping", Type::number, zero_to_infinity);
  add("steps_per_print", Type::integer, zero_to_infinity);
  add_all({"wall_clock_breakdown", "prescale_gradients", "zero_allow_untested_optimizer",
           "zero_force_ds_cpu_optimizer", "dump_state", "memory_breakdown", "disable_allgather",
           "graph_harvesting", "disable_python_gc", "use_data_before_expert_parallelism"},
          Type::flag);
  add("dataloader_drop_last", Type::flag)
      .warned_if(is_true, "has no effect: the program's own data loader decides");
  add("gradient_predivide_factor", Type::number, above_zero);
  add_all({"communication_data_type", "seq_parallel_communication_data_type"}, Type::dtype);
  add_all({"vocabulary_size", "data_parallel_size"}, Type::integer, from_one);
  add("log_level", Type::anything);
}

void KeyTable::add_missing_features() {
  const auto add_feature = [&](const char* name, Key::Test is_on, const std::string& reason) {
    add(name, Type::unchecked_section).refused_if(is_on, reason);
  };
  const std::string remove = "remove the section";
  add_feature("amp", is_enabled, lacks("Apex AMP", R"(use "fp16" or "bf16")"));
  for (const char* name : {"wandb", "comet"}) {
    add_feature(name, is_enabled,
                lacks("hosted monitors", R"(use "tensorboard" or "csv_monitor")"));
  }
  add_feature("elasticity", is_enabled, lacks("elastic training"));
  add_feature("autotuning", is_enabled, lacks("autotuner"));
  add_feature("hybrid_engine", is_enabled, lacks("hybrid engine"));
  add_feature("eigenvalue", is_enabled, lacks("eigenvalue-guided quantization"));
  add_feature("progressive_layer_drop", is_enabled, lacks("progressive layer dropping"));
  add_feature("curriculum_learning", is_enabled, lacks("curriculum learning"));
  add_feature("data_efficiency", is_enabled, lacks("data efficiency library"));
  add_feature("nebula", is_enabled, lacks("Nebula checkpoints"));
  add_feature("datastates", is_in_use, lacks("DataStates checkpoints", remove));
  add_feature("compression_training", has_enabled_part, lacks("compression"));
  add_feature("quantize_training", is_in_use, lacks("quantization", remove));
  add_feature("weight_quantization", is_in_use, lacks("quantization", remove));
  add_feature("quantization", has_enabled_part, lacks("8-bit training"));
  add_feature("hifloat8", is_enabled, lacks("8-bit training"));
  add_feature("sparse_attention", is_in_use, lacks("sparse attention", remove));
  add_feature("pipeline", is_in_use, lacks("pipeline parallelism", remove));
  add_feature("tensor_parallel", splits_model, lacks("tensor parallelism", remove));
  add_feature("expert_parallel", splits_model, lacks("expert parallelism", remove));
  add_feature(
      "compile",
      [](const Value& v) { return is_switched_on(v.child("deepcompile")) || is_enabled(v); },
      lacks("DeepCompile"));
  add_missing_flags({"sparse_gradients"}, "sparse reduction");
  add_missing_flags({"deterministic_mode"}, "deterministic mode");
  add("sequence_parallel_size", Type::integer, from_one)
      .refused_if(is_above_one, lacks("sequence parallelism", "set it to 1"));
  add("gradient_allreduce_op", Type::choice)
      .one_of({"mean", "sum"})
      .refused_if([](const Value& v) { return v.text == "sum"; },
                  lacks("summed gradients", R"(use "mean")"));
  add("managed_gradient_accumulation", Type::flag)
      .refused_if(is_false, lacks("unmanaged accumulation", "set it to true"));
}

void KeyTable::add_precision() {
  const std::string half_masters = "16-bit master weights or optimizer state";
  open("fp16");
  add_all({"enabled", "auto_cast", "consecutive_hysteresis"}, Type::flag);
  add("loss_scale", Type::number, float_from_zero);
  add("initial_scale_power", Type::integer, {0, std::numeric_limits<float>::max_exponent - 1});
  add("loss_scale_window", Type::integer, {1, largest_int32});
  add("min_loss_scale", Type::integer, from_one);
  add("hysteresis", Type::integer, {0, largest_int32})
      .warned_if([](const Value& v) { return v.number == 0; },
                 "0 acts as 1; in DeepSpeed it would never lower the scale");
  add_missing_flags({"fp16_master_weights_and_grads"}, half_masters);
  for (const char* name : {"opt_level", "fp16_opt_level"}) {
    add(name, Type::anything).warned_if(is_given, "has no effect: it is a setting of Apex");
  }

  open("bf16").also_named("bfloat16");
  add_all({"enabled", "immediate_grad_update"}, Type::flag);
  add("check_grad_overflow", Type::flag)
      .warned_if(is_false, "has no effect: mezzo always skips a step with non-finite gradients");
  add_missing_flags({"bf16_master_weights_and_grads", "bf16_optimizer_states"}, half_masters);
  for (const char* name : {"loss_scale", "initial_scale_power", "loss_scale_window", "hysteresis",
                           "consecutive_hysteresis", "min_loss_scale", "auto_cast"}) {
    add(name, Type::anything).warned_if(is_given, R"(has no effect here; it belongs in "fp16")");
  }

  open("torch_autocast");
  add("enabled", Type::flag);
  add("dtype", Type::dtype);
  add("lower_precision_safe_modules", Type::texts);

  open("data_types");
  add("param_dtype", Type::dtype);
  add("grad_accum_dtype", Type::dtype)
      .warned_if([](const Value& v) { return v.text != "fp32"; },
                 "has no effect: mezzo always accumulates gradients in fp32");
  add("buffer_dtype", Type::dtype)
      .warned_if(is_given, "has no effect: buffers always keep their own types");
  add("keep_in_fp32_modules", Type::texts)
      .warned_if(has_keys,
                 "has no effect: buffers keep their types, and a function that must run "
                 "in fp32 is marked with `// mezzo: fp32`");
}

void KeyTable::add_zero() {
  open("zero_optimization");
  add("stage", Type::integer, {0, 3});
  add_all({"reduce_bucket_size", "allgather_bucket_size", "sub_group_size"}, Type::integer,
          zero_to_infinity);
  add_all(
      {"contiguous_gradients", "reduce_scatter", "use_multi_rank_bucket_allreduce",
       "allgather_partitions", "overlap_comm", "round_robin_gradients", "ignore_unused_parameters",
       "memory_efficient_linear", "override_module_apply", "log_trace_cache_warnings",
       "enable_sanity_checks", "pipeline_loading_checkpoint", "elastic_checkpoint",
       "save_muon_momentum_buffer_in_memory", "compute_grad_norm", "parameter_alignment",
       "retain_gpu_grad_partition_until_step", "cpu_offload", "cpu_offload_use_pin_memory"},
      Type::flag);
  add("cpu_offload_param", Type::flag).also_named("cpu_offload_params");
  const auto add_stage3 = [&](const std::string& name, Type type) -> Key& {
    return add("stage3_" + name, type, zero_to_infinity).also_named(name);
  };
  for (const char* name :
       {"prefetch_bucket_size", "param_persistence_threshold", "model_persistence_threshold",
        "max_live_parameters", "max_reuse_distance", "module_granularity_threshold"}) {
    add_stage3(name, Type::integer);
  }
  add_stage3("use_all_reduce_for_fetch_params", Type::flag);
  add_stage3("allgather_sequential", Type::flag);
  add_stage3("gather_16bit_weights_on_model_save", Type::flag)
      .also_named("stage3_gather_fp16_weights_on_model_save");
  add("load_from_fp32_weights", Type::flag)
      .warned_if(is_false, "has no effect: mezzo always loads the fp32 weights");

  add_missing_flags(
      {"zero_quantized_weights", "zero_quantized_nontrainable_weights", "zero_quantized_gradients"},
      "ZeRO++");
  add("zeropp_loco_param", Type::unchecked_section)
      .refused_if(has_keys, lacks("ZeRO++", "remove it"));
  add("zero_hpz_partition_size", Type::integer, from_zero)
      .refused_if(is_above_one, lacks("ZeRO++", "set it to 1"));
  add("mics_shard_size", Type::integer, {-1})
      .refused_if(is_above_zero, lacks("MiCS", "set it to -1"));
  add_missing_flags({"mics_hierarchical_params_gather"}, "MiCS");
  add_missing_flags({"legacy_stage1"}, "legacy stage 1");
  add("zenflow", Type::unchecked_section).refused_if(is_given, lacks("ZenFlow", "remove it"));
  add("reflow", Type::unchecked_section).refused_if(is_given, lacks("Reflow", "remove it"));

  open("zero_optimization.leaf_module");
  add_all({"classes", "names", "name_suffixes"}, Type::texts);
}

void KeyTable::add_offload() {
  const auto open_offload = [&](const std::string& name) {
    open("zero_optimization." + name);
    add("device", Type::choice)
        .one_of({"none", "cpu", "nvme"})
        .refused_if([](const Value& v) { return v.text == "nvme"; },
                    lacks("NVMe offload", R"(use "cpu")"));
    add("nvme_path", Type::text);
    add_all({"buffer_count", "buffer_size", "max_in_cpu"}, Type::integer, zero_to_infinity);
    add_all({"pin_memory", "pipeline_read", "pipeline_write", "fast_init"}, Type::flag);
    add("cpuadam_cores_perc", Type::number, zero_to_one);
  };
  open_offload("offload_param");
  open_offload("offload_optimizer");
  add("ratio", Type::number, zero_to_one)
      .refused_if([](const Value& v) { return v.number < 1; },
                  lacks("partial offload", "set it to 1"));
  add_missing_flags({"super_offload"}, "SuperOffload");
}

void KeyTable::add_outputs() {
  for (const char* monitor : {"csv_monitor", "tensorboard"}) {
    open(monitor);
    add("enabled", Type::flag);
    add_all({"output_path", "job_name"}, Type::text);
  }

  open("checkpoint");
  add("tag_validation", Type::choice).one_of({"Ignore", "Warn", "Fail"});
  add_all({"checkpoint_serialization", "universal_skip_expert_fp32"}, Type::flag);
  add("load_universal", Type::flag)
      .refused_if(is_true,
                  lacks("universal checkpoints", "turn it off: its own load at any rank count"));
  add_missing_flags({"use_node_local_storage"}, "node-local checkpoints");
  add("writer", Type::unchecked_section).refused_if(has_keys, lacks("other writers", "remove it"));
  open("checkpoint.parallel_write");
  add_missing_flags({"pipeline_stage"}, "pipeline parallelism");
}

void KeyTable::add_tuning() {
  open("activation_checkpointing");
  add_all({"partition_activations", "cpu_checkpointing", "contiguous_memory_optimization",
           "synchronize_checkpoint_boundary", "profile"},
          Type::flag);
  add("number_checkpoints", Type::integer, from_zero);

  open("flops_profiler");
  add("enabled", Type::flag).warned_if(is_true, "has no effect: mezzo writes no such profile");
  add("detailed", Type::flag);
  add("recompute_fwd_factor", Type::number, from_zero);
  add_all({"profile_step", "module_depth", "top_modules"}, Type::integer, {-1});
  add("output_file", Type::text);

  open("comms_logger");
  add("enabled", Type::flag).warned_if(is_true, "has no effect: mezzo writes no such log");
  add_all({"verbose", "prof_all", "debug"}, Type::flag);
  add("prof_ops", Type::texts);

  open("aio");
  add_all({"block_size", "queue_depth", "intra_op_parallelism", "thread_count"}, Type::integer,
          from_zero);
  add_all({"single_submit", "overlap_events", "use_gds"}, Type::flag);

  open("timers");
  open("timers.throughput");
  add_all({"enabled", "synchronized"}, Type::flag);
}

void KeyTable::add_optimizer(const std::string& type) {
  open("optimizer");
  add("type", Type::text);
  add_missing_flags({"legacy_fusion"}, "legacy fusion");
  if (!is_among(type, optimizer_types())) {
    open("optimizer.params", Type::unchecked_section);
    return;
  }
  open("optimizer.params");
  add_all({"lr", "weight_decay"}, Type::number, float_from_zero);
  add("max_grad_norm", Type::anything)
      .refused_if(is_given,
                  R"(not a setting of the optimizer; use the top-level "gradient_clipping")");
  add_all({"set_grad_none", "foreach", "fused"}, Type::flag);
  add_missing_flags({"maximize"}, "maximizing optimizers");
  add("fp32_optimizer_states", Type::flag)
      .warned_if(is_false, "has no effect: optimizer state is always in fp32");
  if (type == "SGD") {
    add_all({"momentum", "dampening"}, Type::number, float_from_zero);
    add("nesterov", Type::flag);
    return;
  }
  if (type == "Adagrad") {
    add_all({"eps", "lr_decay", "initial_accumulator_value"}, Type::number, float_from_zero);
    return;
  }
  add("betas", Type::pair, below_one);
  if (type == "Lion") return;
  add("eps", Type::number, float_from_zero);
  add("bias_correction", Type::flag);
  if (type == "Lamb") {
    add_all({"max_coeff", "min_coeff"}, Type::number, float_from_zero);
    add("eps_inside_sqrt", Type::flag);
    add_missing_flags({"amsgrad"}, "AMSGrad for Lamb");
    return;
  }
  add_all({"adam_w_mode", "torch_adam", "amsgrad"}, Type::flag);
}

void KeyTable::add_scheduler(const std::string& type) {
  constexpr double most_steps = 1e15;  // Sums of these stay exact in a double.
  open("scheduler");
  add("type", Type::text);
  if (!is_among(type, scheduler_types())) {
    open("scheduler.params", Type::unchecked_section);
    return;
  }
  open("scheduler.params");
  add("last_batch_iteration", Type::integer, {-1, most_steps});
  if (type == "LRRangeTest") {
    add("lr_range_test_min_lr", Type::per_group, float_from_zero);
    add("lr_range_test_step_size", Type::integer, {1, most_steps});
    add("lr_range_test_step_rate", Type::number, float_from_zero);
    add("lr_range_test_staircase", Type::flag);
    return;
  }
  if (type == "OneCycle") {
    add_all({"cycle_min_lr", "cycle_max_lr"}, Type::per_group, float_from_zero);
    add("cycle_first_step_size", Type::number, {0, most_steps, true});
    add_all({"cycle_second_step_size", "decay_step_size"}, Type::number, {0, most_steps});
    add_all({"cycle_first_stair_count", "cycle_second_stair_count"}, Type::integer,
            {0, most_steps});
    add_all({"decay_lr_rate", "decay_mom_rate"}, Type::number, float_from_zero);
    add("cycle_momentum", Type::flag);
    add_all({"cycle_min_mom", "cycle_max_mom"}, Type::per_group, below_one);
    return;
  }
  add("warmup_num_steps", Type::integer, {0, most_steps});
  add("warmup_type", Type::text);
  if (type != "WarmupLR") add("total_num_steps", Type::integer, {1, most_steps});
  if (type == "WarmupCosineLR") {
    add_all({"warmup_min_ratio", "cos_min_ratio"}, Type::number, float_from_zero);
  } else {
    add_all({"warmup_min_lr", "warmup_max_lr"}, Type::per_group, float_from_zero);
  }
}

}  // namespace mezzo::config
