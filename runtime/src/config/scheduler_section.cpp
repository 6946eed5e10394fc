#include <memory>
#include <utility>

#include "config/schedule.h"
#include "config/sections.h"

namespace mezzo::config {
namespace {

class SchedulerReader {
 public:
  SchedulerReader(Document& document, const Config& config)
      : document_(document), config_(config) {}

  /// Returns null if the keys that are still "auto" leave nothing of the schedule.
  std::shared_ptr<const Scheduler> read(const std::string& type) {
    if (leaves_rate_to_program(type)) {
      document_.warn("scheduler", R"(the program gives no value for "auto", so the rate stays )"
                                  "the optimizer's");
      return nullptr;
    }
    Scheduler scheduler;
    scheduler.last_batch_iteration = document_.integer(key("last_batch_iteration"), -1);
    if (type == "OneCycle") {
      scheduler.shape = one_cycle();
    } else if (type == "LRRangeTest") {
      scheduler.shape = range_test();
    } else if (type == "WarmupCosineLR") {
      scheduler.shape = warmup_cosine();
    } else {
      scheduler.shape = warmup(type == "WarmupDecayLR");
    }
    return std::make_shared<const Scheduler>(std::move(scheduler));
  }

 private:
  static std::string key(const char* name) { return std::string("scheduler.params.") + name; }

  bool is_auto(const char* name) const { return document_.is_auto(key(name)); }

  // "auto" stands for the program's own value, and a program that gives none has no warm-up or
  // decay.
  bool leaves_rate_to_program(const std::string& type) const {
    if (type == "OneCycle") return is_auto("cycle_min_lr") || is_auto("cycle_max_lr");
    if (!is_auto("warmup_num_steps")) return false;
    if (type == "WarmupLR") return document_.find(key("warmup_max_lr")) == nullptr;
    return is_auto("total_num_steps") && (type == "WarmupCosineLR" || is_auto("warmup_max_lr"));
  }

  /// Whether the key is "auto", so that the schedule goes without `part`.
  bool is_left_out(const char* name, const std::string& part) {
    if (!is_auto(name)) return false;
    document_.warn(key(name), R"(the program gives no value for "auto", so there is no )" + part);
    return true;
  }

  PerGroup per_group(const char* name, const Value& value) const {
    PerGroup numbers{{}, value.kind == Value::Kind::list, document_.place(key(name))};
    if (!numbers.is_list) numbers.values.push_back(value.number);
    for (const Value& item : value.children) numbers.values.push_back(item.number);
    return numbers;
  }

  PerGroup per_group_or(const char* name, double fallback) {
    return per_group(name, document_.value_or(key(name), Value::of_number(fallback)));
  }

  /// Reads a key that has no default. If it has no value, this reports that and returns 0.
  Value required(const char* name) {
    const std::string path = key(name);
    if (const Value* value = document_.find(path)) return *value;
    if (document_.is_absent(path) && !document_.is_faulty("scheduler.params")) {
      document_.fault(path,
                      "is missing; write a number in the file or, for an engine, call "
                      "mezzo::Config(path).set(" +
                          in_quotes(path) + ", n)");
    }
    return Value::of_integer(0);
  }

  Ramp ramp() {
    const std::string type = document_.value_or(key("warmup_type"), Value::of_text("log")).text;
    if (type != "log" && type != "linear") {
      document_.warn(key("warmup_type"), in_quotes(type) + R"( is unknown and acts as "log"; )" +
                                             suggestion(type, {"log", "linear"}));
    }
    if (is_left_out("warmup_num_steps", "warm-up")) return {0, type == "linear", /*is_on=*/false};
    return {document_.integer(key("warmup_num_steps"), 1000), type == "linear"};
  }

  std::optional<int64_t> total_steps(const Ramp& warmup_ramp) {
    if (is_left_out("total_num_steps", "decay")) return std::nullopt;
    const int64_t total = *required("total_num_steps").integer;
    if (total > 0 && total < warmup_ramp.steps) {
      document_.warn(key("total_num_steps"),
                     "is less than warmup_num_steps, " + std::to_string(warmup_ramp.steps));
    }
    return total;
  }

  Warmup warmup(bool decays) {
    Warmup shape;
    shape.ramp = ramp();
    // Here "auto" means 0 to every framework that writes it, so it needs no warning.
    const Value* min_rate = document_.find(key("warmup_min_lr"));
    shape.min_rate = per_group("warmup_min_lr", min_rate != nullptr ? *min_rate : Value{});
    if (const Value* max_rate = document_.find(key("warmup_max_lr"))) {
      shape.max_rate = per_group("warmup_max_lr", *max_rate);
    } else if (decays && document_.is_absent(key("warmup_max_lr"))) {
      shape.max_rate = per_group_or("warmup_max_lr", 0.001);
      document_.warn(key("warmup_max_lr"),
                     "is missing, so WarmupDecayLR peaks at 0.001 whatever the optimizer's rate; "
                     R"(write "auto" for that rate)");
    }
    if (decays) shape.total_steps = total_steps(shape.ramp);
    return shape;
  }

  WarmupCosine warmup_cosine() {
    WarmupCosine shape;
    shape.ramp = ramp();
    shape.total_steps = total_steps(shape.ramp);
    shape.warmup_min_ratio = document_.number(key("warmup_min_ratio"), shape.warmup_min_ratio);
    shape.cosine_min_ratio = document_.number(key("cos_min_ratio"), shape.cosine_min_ratio);
    return shape;
  }

  OneCycle one_cycle() {
    OneCycle shape;
    shape.min_rate = per_group("cycle_min_lr", required("cycle_min_lr"));
    shape.max_rate = per_group("cycle_max_lr", required("cycle_max_lr"));
    shape.up = {document_.number(key("cycle_first_step_size"), shape.up.steps),
                document_.integer(key("cycle_first_stair_count"), 0)};
    shape.down = {document_.number(key("cycle_second_step_size"), shape.up.steps),
                  document_.integer(key("cycle_second_stair_count"), shape.up.stairs)};
    shape.decay_steps = document_.number(key("decay_step_size"), 0);
    shape.decay_rate = document_.number(key("decay_lr_rate"), 0);
    if (!document_.flag(key("cycle_momentum"), true)) return shape;

    const auto& optimizer = config_.optimizer;
    if (optimizer &&
        (optimizer->type == OptimizerType::sgd || optimizer->type == OptimizerType::adagrad)) {
      document_.warn(key("cycle_momentum"), "has no effect: the optimizer has no betas to cycle");
      return shape;
    }
    shape.momentum = {per_group_or("cycle_min_mom", 0.8), per_group_or("cycle_max_mom", 0.9),
                      document_.number(key("decay_mom_rate"), 0)};
    document_.warn(key("cycle_momentum"),
                   "OneCycle replaces the optimizer's betas, and sets beta2 to 0.99; "
                   "set this to false to keep them");
    return shape;
  }

  RangeTest range_test() {
    RangeTest shape;
    shape.min_rate = per_group_or("lr_range_test_min_lr", 1e-3);
    shape.steps = document_.number(key("lr_range_test_step_size"), shape.steps);
    shape.step_rate = document_.number(key("lr_range_test_step_rate"), shape.step_rate);
    shape.staircase = document_.flag(key("lr_range_test_staircase"), shape.staircase);
    return shape;
  }

  Document& document_;
  const Config& config_;
};

}  // namespace

void read_scheduler(Document& document, Config& config) {
  const std::string type = document.type_of("scheduler", scheduler_types());
  if (!type.empty()) config.scheduler = SchedulerReader(document, config).read(type);
}

}  // namespace mezzo::config
