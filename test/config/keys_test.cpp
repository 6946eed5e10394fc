#include "reading.h"

namespace mezzo::config::test {
namespace {

TEST(Keys, AMissingFeatureIsRefusedOnlyWhenOn) {
  struct Switch {
    std::string path, on, off;
  };
  std::vector<Switch> switches{
      {"pipeline", "{stages: 2}", "{}"},
      {"sparse_attention", "{mode: fixed}", "null"},
      {"quantize_training", "{quantize_groups: 8}", "{enabled: false, quantize_groups: 8}"},
      {"weight_quantization", "{post_init_quant: {}}", "{}"},
      {"tensor_parallel.autotp_size", "2", "1"},
      {"tensor_parallel.tp.tp_size", "2", "1"},
      {"sequence_parallel_size", "2", "1"},
      {"gradient_allreduce_op", "sum", "mean"},
      {"managed_gradient_accumulation", "false", "true"},
      {"checkpoint.writer", "{type: fast}", "null"},
      {"zero_optimization.offload_param.device", "nvme", "none"},
      {"zero_optimization.offload_optimizer.device", "nvme", "none"},
      {"zero_optimization.offload_optimizer.ratio", "0.5", "1"},
      {"zero_optimization.zero_hpz_partition_size", "2", "1"},
      {"zero_optimization.mics_shard_size", "1", "-1"},
      {"zero_optimization.zeropp_loco_param", "{err_beta: 0.8}", "null"},
      {"zero_optimization.reflow", "{}", "null"},
      {"zero_optimization.zenflow", "{}", "null"}};
  for (const char* path : {"amp.enabled",
                           "wandb.enabled",
                           "comet.enabled",
                           "elasticity.enabled",
                           "autotuning.enabled",
                           "hybrid_engine.enabled",
                           "eigenvalue.enabled",
                           "progressive_layer_drop.enabled",
                           "curriculum_learning.enabled",
                           "data_efficiency.enabled",
                           "nebula.enabled",
                           "datastates.enabled",
                           "expert_parallel.enabled",
                           "compile.deepcompile",
                           "sparse_gradients",
                           "deterministic_mode",
                           "hifloat8.enabled",
                           "quantization.subchannel.enabled",
                           "quantization.torchao.fp8.enabled",
                           "compression_training.sparse_pruning.shared_parameters.enabled",
                           "fp16.fp16_master_weights_and_grads",
                           "bf16.bf16_master_weights_and_grads",
                           "bf16.bf16_optimizer_states",
                           "optimizer.legacy_fusion",
                           "checkpoint.load_universal",
                           "checkpoint.use_node_local_storage",
                           "checkpoint.parallel_write.pipeline_stage",
                           "zero_optimization.zero_quantized_weights",
                           "zero_optimization.zero_quantized_gradients",
                           "zero_optimization.zero_quantized_nontrainable_weights",
                           "zero_optimization.legacy_stage1",
                           "zero_optimization.mics_hierarchical_params_gather",
                           "zero_optimization.offload_optimizer.super_offload"}) {
    switches.push_back({path, "true", "\"false\""});
  }
  for (const auto& [path, on, off] : switches) {
    EXPECT_THAT(refusal(with_key(path, on)), HasSubstr("mezzo has no")) << path;
    EXPECT_EQ(refusal(with_key(path, off)), "accepted") << path;
  }
}

TEST(Keys, AFaultNamesTheKeyAndTheNearestChoice) {
  for (const auto& [text, message] : std::vector<Expected>{
           {"{fp16: {\nenabeld: true}}",
            R"(ds.json:2: fp16.enabeld: unknown key; did you mean "enabled"?)"},
           {"{bfloat16: {xyz: 1}}",
            R"(bfloat16.xyz: unknown key; the nearest choice is "enabled")"},
           {"{fp16: {gradient_clipping: 1}}", "it belongs at the top level"},
           {"{zero_optimization: {device: cpu}}",
            R"(it belongs in "zero_optimization.offload_param" or)"},
           {"{optimizer: {type: Adam, lr: 1}}", R"(it belongs in "optimizer.params")"},
           {"{fp16: true}", "fp16: expected a section in braces, not true"},
           {"{fp16: {enabled: ture}}", "did you mean true?"},
           {"{fp16: {enabled: 2}}", "expected true or false, not 2"},
           {"{fp16: {loss_scale: inf}}", "fp16.loss_scale: expected a number"},
           {"{fp16: {loss_scale: 1e39}}", "fp16.loss_scale: expected a number"},
           {"{fp16: {loss_scale: 1e-50}}", "too small for a float"},
           {"{fp16: {initial_scale_power: 128}}", "at most 127, not 128"},
           {"{fp16: {loss_scale_window: 0}}", "at least 1"},
           {"{fp16: {min_loss_scale: 0.5}}", "a whole number of at least 1, not 0.5"},
           {"{fp16: {initial_scale_power: 2, min_loss_scale: 8}}", "above the initial scale, 4"},
           {"{fp16: {enabled: true}, bf16: {enabled: true}}", "fp16 is enabled too"},
           {"{fp16: {enabled: true}, data_types: {param_dtype: bf16}}", "disagrees"},
           {"{torch_autocast: {dtype: bflaot16}}", R"(did you mean "bfloat16"?)"},
           {"{gradient_clipping: -1}", "at least 0, not -1"},
           {"{gradient_clipping: NaN}", "expected a number"},
           {"{train_batch_size: 0}", "at least 1"},
           {"{train_batch_size: inf}", "a whole number"},
           {"{train_batch_size: \"8 GPUs\"}", "a whole number"},
           {"{zero_optimization: {stage: 4}}", "at most 3, not 4"},
           {"{zero_optimization: {reduce_bucket_size: 1.5}}", "a whole number"},
           {"{zero_optimization: {offload_param: {device: cpuu}}}", R"(did you mean "cpu"?)"},
           {"{zero_optimization: {cpu_offload: true, offload_optimizer: {}}}", "the old form"},
           {"{zero_optimization: {max_live_parameters: 1, stage3_max_live_parameters: 1}}",
            "another name for it"},
           {"{tensorboard: {job_name: 3}}", "expected a string"},
           {"{torch_autocast: {lower_precision_safe_modules: [1]}}", "a list of strings"},
           {"{optimizer: {params: {lr: 1}}}", "optimizer.type: needs a value"},
           {typed("optimizer", "Adamm"), R"(did you mean "Adam"?)"},
           {typed("optimizer", "OneBitAdam", "freeze_step: 1"),
            R"(mezzo: ds.json:1: optimizer.type: mezzo has no optimizer "OneBitAdam")"},
           {typed("optimizer", "Adam", "momentum: 0.9"),
            R"(momentum: unknown key for this type; it is a parameter of "SGD")"},
           {typed("scheduler", "WarmupLR", "total_num_steps: 9"),
            R"(a parameter of "WarmupDecayLR" or "WarmupCosineLR")"},
           {typed("scheduler", "WarmupCosineLR", "warmup_max_lr: 1"),
            R"(a parameter of "WarmupLR" or "WarmupDecayLR")"},
           {typed("optimizer", "SGD", "amsgrad: true"), R"(a parameter of "Adam" or "AdamW")"},
           {typed("optimizer", "Adam", "max_grad_norm: 1"), "gradient_clipping"},
           {typed("optimizer", "Adam", "betas: [0.9, 1]"), "below 1, not [0.9, 1]"},
           {typed("optimizer", "Adam", "betas: [0.9]"), "a list of two numbers"},
           {typed("optimizer", "SGD", "nesterov: true"), "needs a momentum"},
           {typed("optimizer", "Lamb", "min_coeff: 11"), "11 is above max_coeff, 10"},
           {typed("optimizer", "Lamb", "amsgrad: true"), "mezzo has no AMSGrad"},
           {typed("scheduler", "WarmupCosine"), R"(did you mean "WarmupCosineLR"?)"},
           {typed("scheduler", "WarmupLR", "warmup_steps: 1"), R"("warmup_num_steps")"},
           {typed("scheduler", "WarmupLR", "warmup_max_lr: []"), "one for each parameter group"},
           {typed("scheduler", "WarmupCosineLR"), "total_num_steps: is missing"},
           {typed("scheduler", "OneCycle", "cycle_min_lr: 0"), "cycle_max_lr: is missing"},
       }) {
    EXPECT_THAT(refusal(text), HasSubstr(message)) << text;
  }
}

TEST(Keys, EveryFaultIsListedInTheOrderOfTheFile) {
  EXPECT_THAT(refusal("{amp: {enabled: true},\ntrain_batch_size: -1,\nfp16: {x: 1}}"),
              testing::MatchesRegex("mezzo: ds.json has 3 faults:\nds.json:1: amp: .*\nds.json:2: "
                                    "train_batch_size: .*\nds.json:3: fp16.x: .*"));
}

TEST(Keys, AFloodOfFaultsIsCutShort) {
  std::string keys;
  for (int i = 0; i < 1000; ++i) keys += "x" + std::to_string(i) + ": 1,";
  EXPECT_THAT(refusal("{fp16: {" + keys + "}}"),
              AllOf(HasSubstr("100 faults"), HasSubstr("(and more)")));
}

TEST(Keys, WhatHasNoEffectWarns) {
  const std::string cycle = "cycle_min_lr: 0, cycle_max_lr: 1";
  for (const auto& [text, message] : std::vector<Expected>{
           {"{\n_comment: [1]}", "ds.json:2: _comment: unknown key, ignored"},
           {"{gradient_cliping: 1}", R"(did you mean "gradient_clipping"?)"},
           {"{max_grad_norm: 1}", R"(ignored; use the top-level "gradient_clipping")"},
           {"{offload_optimizer: {}}", R"(it belongs in "zero_optimization")"},
           {R"({"fp16.enabled": true})", R"(write "enabled" inside the section "fp16")"},
           {"{bf16: {enabled: true, loss_scale: 0}}", R"(it belongs in "fp16")"},
           {"{fp16: {enabled: true, opt_level: O2}}", "Apex"},
           {"{fp16: {loss_scale: 0}}", "so training is in fp32"},
           {"{fp16: {enabled: true, hysteresis: 0}}", "0 acts as 1"},
           {"{bfloat16: {enabled: true}, bf16: {enabled: false}}", "bfloat16: ignored"},
           {"{bf16: {enabled: true, check_grad_overflow: false}}", "always skips"},
           {"{data_types: {grad_accum_dtype: bf16}}", "always accumulates"},
           {"{data_types: {buffer_dtype: fp16}}", "keep their own types"},
           {"{data_types: {keep_in_fp32_modules: [router]}}", "mezzo: fp32"},
           {"{bf16: {enabled: auto}, data_types: {param_dtype: bf16}}", "the hardware decides"},
           {"{torch_autocast: {enabled: true}, fp16: {loss_scale: 8}}", "GradScaler"},
           {"{torch_autocast: {enabled: true, dtype: bf16}, fp16: {enabled: true}}", "in bf16"},
           {"{zero_optimization: {load_from_fp32_weights: false}}", "always loads"},
           {"{zero_optimization: {cpu_offload: true}}", "no effect at stage 0"},
           {"{zero_optimization: {stage: 2, offload_param: {device: cpu}}}", "needs stage 3"},
           {"{dataloader_drop_last: true}", "own data loader"},
           {"{flops_profiler: {enabled: true}}", "no such profile"},
           {typed("optimizer", "AdamW", "adam_w_mode: false"), R"(L2 decay needs "Adam")"},
           {typed("optimizer", "Adam", "amsgrad: true"), "mezzo applies it"},
           {typed("scheduler", "WarmupLR", "warmup_type: Linear"),
            R"(acts as "log"; did you mean "linear"?)"},
           {typed("scheduler", "WarmupDecayLR", "total_num_steps: 5000"), "peaks at 0.001"},
           {typed("scheduler", "WarmupCosineLR", "total_num_steps: 5"), "less than warmup"},
           {typed("scheduler", "OneCycle", cycle), "beta2 to 0.99"},
           {"{optimizer: {type: SGD}, scheduler: {type: OneCycle, params: {" + cycle + "}}}",
            "no betas to cycle"},
       }) {
    EXPECT_THAT(load(text).warnings, ElementsAre(HasSubstr(message))) << text;
  }
}

TEST(Keys, TuningKeysChangeNothing) {
  const Config tuned = load(R"({
    prescale_gradients: true, gradient_predivide_factor: 2, dump_state: true, log_level: info,
    seq_parallel_communication_data_type: FP32, data_types: {grad_accum_dtype: torch.float32},
    activation_checkpointing: {partition_activations: true, number_checkpoints: null},
    checkpoint: {tag_validation: FAIL}, aio: {block_size: 1048576},
    timers: {throughput: {enabled: false}},
    zero_optimization: {
      reduce_bucket_size: auto, sub_group_size: 1e12, prefetch_bucket_size: 5e7,
      stage3_gather_fp16_weights_on_model_save: true, leaf_module: {classes: [Block]},
      offload_param: {pin_memory: true, nvme_path: "/nvme"}}})");
  EXPECT_EQ(describe(tuned), describe(load("{}")));
  EXPECT_THAT(tuned.warnings, IsEmpty());
}

TEST(Keys, ThoseOfDeepSpeed020ChangeNothingAtTheirDefaults) {
  const Config defaults = load(R"({
    disable_python_gc: false,
    deterministic_mode: false, quantization: {subchannel: {enabled: false}}, hifloat8: {},
    checkpoint: {universal_skip_expert_fp32: true}, data_types: {keep_in_fp32_modules: auto},
    zero_optimization: {
      compute_grad_norm: true, parameter_alignment: false, reflow: null,
      retain_gpu_grad_partition_until_step: false}})");
  EXPECT_EQ(describe(defaults), describe(load("{}")));
  EXPECT_THAT(defaults.warnings, IsEmpty());
}

}  // namespace
}  // namespace mezzo::config::test
