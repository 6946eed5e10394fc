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
  EXPECT_THAT(load(typed("scheduler", "WarmupLR",
                         "warmup_min_lr: auto, warmup_max_lr: auto, warmup_num_steps: auto"))
                  .warnings,
              ElementsAre(HasSubstr("warmup_num_steps")));
}

TEST(Auto, OneWithNoDefaultIsNamed) {
  const std::string path = "scheduler.params.total_num_steps";
  const std::string text = typed("scheduler", "WarmupCosineLR", "total_num_steps: auto");
  EXPECT_THAT(refusal(text),
              AllOf(HasSubstr("ds.json:1: " + path), HasSubstr(".set(\"" + path + "\", n)")));
  EXPECT_EQ(
      std::get<WarmupCosine>(load(text, supplying(path, "5000")).scheduler->shape).total_steps,
      5000);

  Context checking;
  checking.only_checks = true;
  const Config checked = load(text, checking);
  EXPECT_THAT(checked.warnings, ElementsAre(HasSubstr(path)));
  EXPECT_THAT(describe(checked), HasSubstr("total_num_steps: the program's"));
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
