#include <cstdlib>

#include "reading.h"

namespace mezzo::config::test {
namespace {

Context on_ranks(int ranks) {
  Context context;
  context.world_size = ranks;
  return context;
}

std::string batch_keys(const std::string& samples, const std::string& micro,
                       const std::string& steps) {
  return "{train_batch_size: " + samples + ", train_micro_batch_size_per_gpu: " + micro +
         ", gradient_accumulation_steps: " + steps + "}";
}

Optimizer optimizer_of(const std::string& type, const std::string& params = "") {
  return load(typed("optimizer", type, params)).optimizer.value();
}

TEST(Batch, WhatIsNotStatedIsDerived) {
  const auto derived = [](const char* samples, const char* micro, const char* steps) {
    const Batch batch = load(batch_keys(samples, micro, steps), on_ranks(2)).batch;
    return std::vector<int64_t>{batch.samples.value_or(0), batch.micro_batch.value_or(0),
                                batch.accumulation_steps};
  };
  EXPECT_THAT(derived("24", "4", "3"), ElementsAre(24, 4, 3));
  EXPECT_THAT(derived("24", "4", "null"), ElementsAre(24, 4, 3));
  EXPECT_THAT(derived("24", "auto", "3"), ElementsAre(24, 4, 3));
  EXPECT_THAT(derived("auto", "4", "3"), ElementsAre(24, 4, 3));
  EXPECT_THAT(derived("24", "null", "null"), ElementsAre(24, 12, 1));
  EXPECT_THAT(derived("null", "4", "auto"), ElementsAre(8, 4, 1));
  EXPECT_THAT(derived("null", "null", "3"), ElementsAre(0, 0, 3));
  EXPECT_THAT(derived("auto", "auto", "auto"), ElementsAre(0, 0, 1));
}

TEST(Batch, SizesThatDisagreeAreRefused) {
  EXPECT_THAT(refusal(batch_keys("128", "64", "1")),
              AllOf(HasSubstr("written for 2 ranks"), HasSubstr("set it to 64")));
  EXPECT_THAT(refusal(batch_keys("8", "4", "2"), on_ranks(4)), HasSubstr("written for 1 rank."));
  EXPECT_THAT(refusal(batch_keys("8", "3", "null")),
              AllOf(HasSubstr("8 is not a multiple"), HasSubstr("set it to 9")));
  EXPECT_THAT(refusal(batch_keys("8", "null", "null"), on_ranks(3)), HasSubstr("of 3 ranks"));
  EXPECT_THAT(refusal(batch_keys("null", "2e9", "2e9"), on_ranks(8)), HasSubstr("64 bits"));
}

TEST(Precision, FollowsTheSections) {
  using Request = PrecisionRequest;
  for (const auto& [text, request] : std::vector<std::pair<std::string, Request>>{
           {"{}", Request::fp32},
           {"{fp16: {enabled: false}}", Request::fp32},
           {"{fp16: {enabled: true}, bf16: {enabled: auto}}", Request::fp16},
           {"{bfloat16: {enabled: true}, fp16: {enabled: auto}}", Request::bf16},
           {"{fp16: {enabled: auto}, bf16: {enabled: auto}}", Request::automatic},
           {"{fp16: {enabled: auto}, bf16: {enabled: false}}", Request::fp16_if_native},
           {"{bf16: {enabled: auto}}", Request::bf16_if_native},
           {"{torch_autocast: {enabled: true}}", Request::device_default},
           {"{torch_autocast: {enabled: true}, bf16: {enabled: true}}", Request::bf16},
           {"{torch_autocast: {enabled: true, dtype: half}}", Request::fp16},
           {"{torch_autocast: {enabled: true, dtype: torch.bfloat16}}", Request::bf16},
           {"{torch_autocast: {enabled: false, dtype: half}}", Request::fp32},
       }) {
    EXPECT_EQ(load(text).precision, request) << text;
  }
}

TEST(Clipping, IsOnOnlyIfTheFileSetsALimit) {
  EXPECT_EQ(load("{gradient_clipping: 0.5}").gradient_clipping, 0.5);
  for (const char* off : {"null", "0", "auto", "inf"}) {
    EXPECT_FALSE(load(with_key("gradient_clipping", off)).gradient_clipping) << off;
  }
}

TEST(Optimizer, AdamDecouplesDecayUnlessTold) {
  EXPECT_EQ(optimizer_of("Adam").type, OptimizerType::adamw);
  EXPECT_EQ(optimizer_of("adam", "adam_w_mode: false").type, OptimizerType::adam);
  EXPECT_EQ(optimizer_of("AdamW", "adam_w_mode: false").type, OptimizerType::adamw);
  EXPECT_EQ(optimizer_of("AdamW").weight_decay, 0);
  EXPECT_EQ(optimizer_of("Adam", "torch_adam: true").weight_decay, 0.01);
  EXPECT_EQ(optimizer_of("Adam", "torch_adam: true, weight_decay: 0").weight_decay, 0);
  EXPECT_EQ(optimizer_of("Adam", "torch_adam: true, adam_w_mode: false").weight_decay, 0);
}

TEST(Optimizer, EveryParameterArrives) {
  const auto described = [](const char* type, const char* params) {
    return describe(load(typed("optimizer", type, params)));
  };
  EXPECT_THAT(described("AdamW",
                        "lr: 2, weight_decay: 3, betas: [0.5, \"0.25\"], eps: 4, bias_correction: "
                        "false, amsgrad: true"),
              HasSubstr("AdamW\n  lr: 2\n  weight_decay: 3\n  betas: [0.5, 0.25]\n  eps: 4\n  "
                        "bias_correction: false\n  amsgrad: true\n"));
  EXPECT_THAT(
      described("sgd", "momentum: 0.5, dampening: 0.25"),
      HasSubstr("SGD\n  lr: 0.001\n  weight_decay: 0\n  momentum: 0.5\n  dampening: 0.25\n"));
  EXPECT_TRUE(optimizer_of("SGD", "momentum: 0.5, nesterov: true").nesterov);
  EXPECT_THAT(described("Adagrad", "lr_decay: 2, initial_accumulator_value: 3"),
              HasSubstr("Adagrad\n  lr: 0.01\n  weight_decay: 0\n  eps: 1e-10\n  lr_decay: 2\n  "
                        "initial_accumulator_value: 3\n"));
  EXPECT_THAT(described("Lion", ""),
              HasSubstr("Lion\n  lr: 0.001\n  weight_decay: 0\n  betas: [0.9, 0.999]\n"));
  EXPECT_THAT(described("LAMB", "max_coeff: 3, min_coeff: 2, eps_inside_sqrt: true"),
              HasSubstr("max_coeff: 3\n  min_coeff: 2\n  eps_inside_sqrt: true\n"));
}

TEST(Optimizer, TheProgramsOwnWins) {
  Context context;
  context.has_optimizer = true;
  const Config config = load(typed("optimizer", "OneBitAdam", "freeze_step: 1"), context);
  EXPECT_FALSE(config.optimizer);
  EXPECT_THAT(config.warnings, ElementsAre(HasSubstr("the program's own optimizer wins")));
  EXPECT_THAT(refusal("{optimizer: {params: 3}}", context), HasSubstr("expected a section"));
  EXPECT_THAT(load("{}", context).warnings, IsEmpty());
}

TEST(Zero, ReadsOldAndNewForms) {
  EXPECT_EQ(load("{zero_optimization: true}").zero.stage, 1);
  EXPECT_EQ(load("{zero_optimization: false}").zero.stage, 0);
  for (const std::string keys :
       {"cpu_offload: true, cpu_offload_param: true", "cpu_offload: true, cpu_offload_params: true",
        "offload_optimizer: {device: cpu}, offload_param: {device: CPU}"}) {
    const auto at_stage = [&](const char* stage) {
      return load("{zero_optimization: {" + keys + ", stage: " + stage + "}}").zero;
    };
    EXPECT_TRUE(at_stage("3").offloads_parameters) << keys;
    EXPECT_FALSE(at_stage("2").offloads_parameters) << keys;
    EXPECT_TRUE(at_stage("1").offloads_optimizer) << keys;
    EXPECT_FALSE(at_stage("0").offloads_optimizer) << keys;
  }
}

Zero zero_with(const std::string& keys) { return load("{zero_optimization: {" + keys + "}}").zero; }

TEST(Zero, ReadsEachSizeWithOrWithoutItsPrefix) {
  struct Size {
    std::string key;
    int64_t Zero::* field;
    int64_t usual;
  };
  std::vector<Size> sizes = {{"reduce_bucket_size", &Zero::reduce_bucket, 1 << 23},
                             {"allgather_bucket_size", &Zero::gather_bucket, 1 << 23}};
  for (const std::string prefix : {"", "stage3_"}) {
    sizes.insert(sizes.end(),
                 {{prefix + "prefetch_bucket_size", &Zero::prefetch, 50'000'000},
                  {prefix + "param_persistence_threshold", &Zero::parameter_persistence, 100'000},
                  {prefix + "model_persistence_threshold", &Zero::model_persistence, INT64_MAX},
                  {prefix + "max_live_parameters", &Zero::max_live, 1'000'000'000},
                  {prefix + "max_reuse_distance", &Zero::reuse_distance, 1'000'000'000}});
  }
  for (const auto& [key, field, usual] : sizes) {
    EXPECT_EQ(zero_with("").*field, usual) << key;
    EXPECT_EQ(zero_with(key + ": auto").*field, usual) << key;
    EXPECT_EQ(zero_with(key + ": 5e10").*field, 50'000'000'000) << key;
    EXPECT_EQ(zero_with(key + ": inf").*field, INT64_MAX) << key;
  }
}

TEST(Zero, OnlyABucketCannotBeZero) {
  const Config config =
      load("{zero_optimization: {reduce_bucket_size: 0, stage3_max_reuse_distance: 0}}");
  EXPECT_EQ(config.zero.reuse_distance, 0);
  EXPECT_EQ(config.zero.reduce_bucket, 1 << 23);
  EXPECT_THAT(config.warnings, ElementsAre(HasSubstr("reduce_bucket_size: a bucket cannot be")));
}

TEST(Zero, OverlapsAndPinsUnlessToldNotTo) {
  EXPECT_TRUE(zero_with("stage: 1, overlap_comm: auto").overlaps);
  EXPECT_FALSE(zero_with("stage: 3, overlap_comm: false").overlaps);
  for (const std::string section : {"offload_optimizer", "offload_param"}) {
    const auto pins_with = [&](const char* keys) {
      return zero_with("stage: 3, " + section + ": {" + keys + "}").pins_memory;
    };
    EXPECT_TRUE(pins_with("device: cpu"));
    EXPECT_FALSE(pins_with("device: cpu, pin_memory: false"));
    EXPECT_TRUE(pins_with("device: none, pin_memory: false"));
  }
}

TEST(Zero, ReadsTheCommunicationType) {
  const auto type_of = [](const std::string& name) {
    return load(with_key("communication_data_type", name)).zero.communication_type;
  };
  EXPECT_EQ(type_of("half"), kernels::Dtype::fp16);
  EXPECT_EQ(type_of("bfloat16"), kernels::Dtype::bf16);
  EXPECT_EQ(type_of("FP32"), kernels::Dtype::fp32);
  EXPECT_EQ(type_of("auto"), std::nullopt);
}

TEST(Zero, DescribesOnlyWhatAppliesAtTheStage) {
  using ::testing::Not;
  EXPECT_THAT(describe(load("{}")),
              AllOf(HasSubstr("  overlap_comm: true\n  reduce_bucket_size: 8388608\n"
                              "communication_data_type: fp32\n"),
                    Not(HasSubstr("pin_memory"))));
  EXPECT_THAT(describe(load("{zero_optimization: {stage: 2, allgather_bucket_size: 6}}")),
              HasSubstr("allgather_bucket_size: 6\ncommunication_data_type: the weights' type\n"));
  EXPECT_THAT(describe(load(R"({communication_data_type: bf16, zero_optimization: {
                stage: 3, max_reuse_distance: 0, offload_param: {device: cpu}}})")),
              AllOf(HasSubstr("  pin_memory: true\n"),
                    HasSubstr("stage3_model_persistence_threshold: unlimited\n"),
                    HasSubstr("stage3_max_reuse_distance: 0\ncommunication_data_type: bf16\n")));
}

TEST(Logging, MonitorsWriteUnderTheJobsName) {
  const Logging logging =
      load(R"({tensorboard: {enabled: true, output_path: "logs/"}, csv_monitor: {job_name: j}})")
          .logging;
  EXPECT_EQ(logging.tensorboard->folder, "logs/DeepSpeedJobName");
  EXPECT_FALSE(logging.csv);
}

TEST(Logging, ALeadingTildeIsTheHomeFolder) {
  const auto writing_to = [](const std::string& path) {
    return "{csv_monitor: {enabled: true, job_name: j, output_path: \"" + path + "\"}}";
  };
  const char* home = std::getenv("HOME");
  const std::string own_home = home != nullptr ? home : "";
  ::setenv("HOME", "/home/a", 1);
  EXPECT_EQ(load(writing_to("~/logs")).logging.csv->folder, "/home/a/logs/j");
  EXPECT_EQ(load(writing_to("~")).logging.csv->folder, "/home/a/j");
  EXPECT_EQ(load(writing_to("~b/~/c")).logging.csv->folder, "~b/~/c/j");
  ::unsetenv("HOME");
  EXPECT_THAT(refusal(writing_to("~/logs")), HasSubstr("HOME is not set"));
  if (home != nullptr) ::setenv("HOME", own_home.c_str(), 1);
}

}  // namespace
}  // namespace mezzo::config::test
