#include "config/schedule.h"
#include "reading.h"

namespace mezzo::config::test {
namespace {

Context supplying(const std::string& path, const std::string& json) {
  Context context;
  context.values[path] = json;
  return context;
}

TEST(Auto, TakesTheProgramsValue) {
  const Context context = supplying("optimizer.params.lr", "0.5");
  for (const char* params : {"lr: auto", "", "lr: \"5e-1\""}) {
    const Config config = load(typed("optimizer", "Adam", params), context);
    EXPECT_EQ(config.optimizer->rate, 0.5) << params;
    EXPECT_THAT(config.warnings, IsEmpty());
  }
  EXPECT_EQ(load("{bfloat16: {enabled: auto}}", supplying("bf16.enabled", "true")).precision,
            PrecisionRequest::bf16);
}

TEST(Auto, TheProgramCanSupplyAList) {
  const Context context = supplying("optimizer.params.betas", "[0.9, 0.95]");
  for (const char* params : {"betas: auto", "", "betas: [0.9, 0.95]"}) {
    const Config config = load(typed("optimizer", "Adam", params), context);
    EXPECT_THAT(config.optimizer->betas, ElementsAre(0.9, 0.95)) << params;
    EXPECT_THAT(config.warnings, IsEmpty());
  }
  EXPECT_THAT(refusal(typed("optimizer", "Adam", "betas: [0.9, 0.99]"), context),
              HasSubstr("but the program sets [0.9, 0.95]"));
}

TEST(Auto, TheProgramCanSupplyAString) {
  const Context context = supplying("csv_monitor.job_name", R"("a \"b\" // c\\d, #1")");
  EXPECT_EQ(load("{csv_monitor: {enabled: true, job_name: auto}}", context).logging.csv->folder,
            R"(a "b" // c\d, #1)");
  EXPECT_EQ(
      load(typed("optimizer", "auto"), supplying("optimizer.type", R"("Lion")")).optimizer->type,
      OptimizerType::lion);
}

TEST(Auto, TheProgramCanSupplyAWholeSection) {
  const Config config =
      load("{}", supplying("optimizer", R"({"type": "SGD", "params": {"momentum": 0.5}})"));
  EXPECT_EQ(config.optimizer->momentum, 0.5);
}

TEST(Auto, ADefaultThatChangesResultsWarns) {
  const Config config = load(typed("optimizer", "Adam", "lr: auto, betas: auto"));
  EXPECT_EQ(config.optimizer->rate, 0.001);
  EXPECT_THAT(config.warnings,
              ElementsAre(AllOf(HasSubstr("params.lr:"), HasSubstr("the default, 0.001")),
                          HasSubstr("the default, [0.9, 0.999]")));
}

TEST(Auto, AScheduleThatIsAllAutoLeavesTheRateToTheProgram) {
  const std::string warmup = "warmup_min_lr: auto, warmup_max_lr: auto, warmup_num_steps: auto";
  for (const std::string& text :
       {typed("scheduler", "WarmupLR", warmup),
        typed("scheduler", "WarmupDecayLR", warmup + ", total_num_steps: auto"),
        typed("scheduler", "WarmupCosineLR", "warmup_num_steps: auto, total_num_steps: auto"),
        typed("scheduler", "OneCycle", "cycle_min_lr: auto, cycle_max_lr: auto")}) {
    const Config config = load(text);
    EXPECT_EQ(config.scheduler, nullptr) << text;
    EXPECT_THAT(config.warnings, ElementsAre(HasSubstr("the rate stays the optimizer's")));
    EXPECT_THAT(describe(config), HasSubstr("scheduler: none"));
  }
}

std::vector<double> first_rates_of(const Config& config) {
  std::vector<double> rates(6);
  for (int n = 0; n < 6; ++n) rates[n] = Schedule(*config.scheduler, {1.0}).at(n, 0).rate;
  return rates;
}

TEST(Auto, AWarmUpOrADecayOfNoKnownLengthIsLeftOut) {
  const std::string open = "warmup_max_lr: auto, warmup_num_steps: auto, total_num_steps: auto";
  const std::string text = typed("scheduler", "WarmupDecayLR", open + ", warmup_type: linear");
  const Config decays = load(text, supplying("scheduler.params.total_num_steps", "4"));
  EXPECT_THAT(first_rates_of(decays), ElementsAre(1, 1, 0.75, 0.5, 0.25, 0));
  EXPECT_THAT(decays.warnings, ElementsAre(HasSubstr("there is no warm-up")));
  const Config rises = load(text, supplying("scheduler.params.warmup_num_steps", "2"));
  EXPECT_THAT(first_rates_of(rises), ElementsAre(0, 0, 0.5, 1, 1, 1));
  EXPECT_THAT(rises.warnings, ElementsAre(HasSubstr("there is no decay")));

  const auto cosine = [](const std::string& params) {
    return first_rates_of(load(typed("scheduler", "WarmupCosineLR", params)));
  };
  EXPECT_THAT(cosine("warmup_num_steps: 2, total_num_steps: auto"), ElementsAre(0, 0, 1, 1, 1, 1));
  EXPECT_THAT(cosine("warmup_num_steps: auto, total_num_steps: 2, cos_min_ratio: 0"),
              ElementsAre(1, 0.5, 0, 0, 0, 0));
}

TEST(Auto, TheProgramsValuesAreCheckedToo) {
  const auto refused = [](const std::string& path, const std::string& json) {
    return refusal("{\ngradient_clipping: 1, amp: {enabled: false}}", supplying(path, json));
  };
  EXPECT_THAT(refused("gradient_clipping", "2"),
              HasSubstr("ds.json:2: gradient_clipping: is 1, but the program sets 2"));
  EXPECT_THAT(refused("gradient_cliping", "1"),
              HasSubstr("(set by the program): unknown key; did you mean"));
  EXPECT_THAT(refused("scheduler.params.steps", "1"), HasSubstr("unknown key"));
  EXPECT_THAT(refused("train_batch_size", "\"many\""),
              HasSubstr("(set by the program): expected a whole number"));
  EXPECT_THAT(refused("train_batch_size", "[1"),
              HasSubstr("train_batch_size (set by the program)"));
  EXPECT_THAT(refused("amp.enabled", "true"), HasSubstr("mezzo has no Apex"));
}

TEST(Auto, AParameterThatThisFileHasNoUseForWarns) {
  const Context context = supplying("scheduler.params.total_num_steps", "10");
  for (const std::string& text : {std::string("{}"), typed("scheduler", "WarmupLR")}) {
    EXPECT_THAT(load(text, context).warnings, ElementsAre(HasSubstr("has no effect"))) << text;
  }
}

}  // namespace
}  // namespace mezzo::config::test
