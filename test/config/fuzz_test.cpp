// Seeded, so a failure repeats. Anything thrown but a mezzo::Error fails the test.
#include <cmath>
#include <random>
#include <sstream>

#include "config/key_table.h"
#include "config/parser.h"
#include "config/schedule.h"
#include "reading.h"

namespace mezzo::config::test {
namespace {

/// Strict JSON, with spaces between tokens and nowhere else.
constexpr const char* fuzz_seed = R"({ "train_batch_size" : 8 , "gradient_clipping" : 1.5e0 ,
  "fp16" : { "enabled" : true , "loss_scale" : 0 , "hysteresis" : 2 } ,
  "optimizer" : { "type" : "Adam" , "params" : { "lr" : "auto" , "betas" : [ 0.8 , 0.99 ] } } ,
  "scheduler" : { "type" : "WarmupLR" , "params" : { "warmup_max_lr" : [ 1e-3 ] } } ,
  "_note" : [ "a//b" , "#" , "/*" , ",]" , "\\" , "\",}" , "inf" , null , -1 , { } , [ ] ] })";

class Dice {
 public:
  size_t below(size_t count) { return engine_() % count; }
  const std::string& pick(const Names& options) { return options[below(options.size())]; }

 private:
  std::mt19937 engine_{1};
};

/// Returns whether the text was accepted.
bool exercise(const std::string& text, const Context& context = {}) {
  try {
    const Config config = load(text, context);
    EXPECT_THAT(describe(config), testing::Not(HasSubstr("nan"))) << text;
    EXPECT_TRUE(config.loss_scale.initial_scale > 0 && std::isfinite(config.loss_scale.max_scale))
        << text;
    if (!config.scheduler) return true;
    const Schedule schedule(*config.scheduler, {1});
    for (const int64_t n : {0, 1, 2, 3, 1'000'000}) EXPECT_GE(schedule.at(n, 0).rate, 0) << text;
    return true;
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), HasSubstr("ds.json"));
    return false;
  }
}

const Names& fuzz_fragments() {
  static const Names fragments{
      "/*", "*/",  "//",    "#",        "\"",   "\\",      ",",
      ":",  "{",   "}",     "[",        "]",    "\n",      "\r",
      "-",  "inf", "1e999", "\xFF\xFE", "\xC2", "\\ud800", std::string(1, '\0')};
  return fragments;
}

TEST(Fuzz, MutatedFilesAreReadOrRefused) {
  Dice dice;
  constexpr int rounds = 2000;
  int accepted = 0;
  for (int round = 0; round < rounds; ++round) {
    std::string text = fuzz_seed;
    if (dice.below(5) == 0) text = utf16({text.begin(), text.end()}, dice.below(2) == 0);
    for (size_t edits = 1 + dice.below(3); edits > 0; --edits) {
      const size_t at = dice.below(text.size() + 1);
      const std::string byte(1, static_cast<char>(dice.below(256)));
      const size_t erased = dice.below(20) == 0 ? text.size() : dice.below(4);
      text.replace(at, erased, dice.below(2) == 0 ? byte : dice.pick(fuzz_fragments()));
    }
    accepted += exercise(text) ? 1 : 0;
  }
  EXPECT_GT(accepted, 0);
  EXPECT_LT(accepted, rounds);
}

TEST(Fuzz, ADecayStepNearZeroStillGivesARate) {
  EXPECT_TRUE(exercise(
      typed("scheduler", "OneCycle", "cycle_min_lr: 0, cycle_max_lr: 1, decay_step_size: 1e-307")));
}

TEST(Fuzz, RandomBytesAreReadOrRefused) {
  Dice dice;
  for (int round = 0; round < 5000; ++round) {
    std::string text;
    for (size_t length = dice.below(12); length > 0; --length) {
      text += round % 2 == 0 ? std::string(1, static_cast<char>(dice.below(256)))
                             : dice.pick(fuzz_fragments());
    }
    exercise(text);
  }
}

TEST(Fuzz, AnyValueOfAnyKeyIsReadOrRefused) {
  const Names values{
      "0",     "1",    "-1",  "0.5",  "127",  "1e-320", "1e15", "1e308", "9223372036854775807",
      "inf",   "-inf", "nan", "auto", "true", "null",   "\"\"", "[]",    "[0, 0.5]",
      "[[1]]", "{}",   "cpu"};
  Dice dice;
  for (size_t i = 0; i < optimizer_types().size(); ++i) {
    const std::string& scheduler = scheduler_types()[i % scheduler_types().size()];
    const KeyTable table(optimizer_types()[i], scheduler);
    const std::string base =
        "{optimizer: {type: " + optimizer_types()[i] + "}, scheduler: {type: " + scheduler +
        (scheduler == "OneCycle" ? ", params: {cycle_min_lr: 0, cycle_max_lr: 1}}}" : "}}");
    for (const Key& key : table.keys()) {
      const bool is_parameter = key.path.find(".params") != std::string::npos;
      for (int round = 0; round < (is_parameter ? 8 : 1); ++round) {
        Context context;
        context.values["scheduler.params.total_num_steps"] = "5";
        context.values[key.path] = dice.pick(values);
        if (is_parameter) {
          exercise(base, context);
        } else {
          exercise(with_key(key.path, context.values[key.path]));
        }
      }
    }
  }
}

TEST(Fuzz, DecorationNeverChangesTheResult) {
  const Names fillers{"",    " ", "\t", "\r\n", "\r", "// \" , }\n", "# /* '\r", "/* // \n \" */",
                      "/**/"};
  Report report("ds.json");
  const Value plain = parse(fuzz_seed, report);
  ASSERT_EQ(plain.child("_note")->children[5].text, "\",}");
  Dice dice;
  for (int round = 0; round < 300; ++round) {
    std::istringstream tokens(fuzz_seed);
    std::string text, token, previous;
    for (; tokens >> token; previous = token) {
      const bool closes_items =
          (token == "}" || token == "]") && previous != "{" && previous != "[";
      if (closes_items && dice.below(2) == 0) text += "," + dice.pick(fillers);
      text += (token == "," && dice.below(4) == 0 ? "\n" : token) + dice.pick(fillers);
    }
    text.insert(0, dice.pick(fillers));
    const std::u16string wide(text.begin(), text.end());
    const bool big_endian = dice.below(2) == 0;
    const std::string bytes = dice.pick({text, "\xEF\xBB\xBF" + text, utf16(wide, big_endian),
                                         utf16(u"\uFEFF" + wide, big_endian)});
    EXPECT_TRUE(parse(bytes, report).equals(plain)) << text;
  }
}

}  // namespace
}  // namespace mezzo::config::test
