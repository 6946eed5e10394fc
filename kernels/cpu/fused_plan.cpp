#include "cpu/fused_plan.h"

#include <algorithm>
#include <cstddef>

#include "cpu/fused_elements.h"

namespace mezzo::kernels::fused {
namespace {

using Kind = Step::Kind;

constexpr float kOne = 1;
/// Tensors up to this size are likely to be in a cache already.
constexpr int64_t kCachedPoints = 65536;

template <typename Tensor>
uintptr_t first_address(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data) + tensor.address.offset * bytes_of(tensor.type);
}

class Planner {
 public:
  explicit Planner(Plan& plan)
      : plan_(plan),
        program_(plan.program),
        tiling_(plan.tiling),
        tile_columns_(bits(tiling_.first_tile_column, rank_of(program_))),
        values_(program_.instructions.size()) {}

  void write_steps() {
    const std::vector<Instruction>& instructions = program_.instructions;
    // Accesses point into it, so it must not grow later.
    plan_.truths.reserve(std::count_if(instructions.begin(), instructions.end(),
                                       [](const Instruction& at) { return at.op == Op::inside; }));
    plan_.accesses.reserve(program_.inputs.size() + program_.outputs.size());
    plan_.steps.reserve(instructions.size() + program_.outputs.size());
    stores_last_ = std::any_of(program_.inputs.begin(), program_.inputs.end(),
                               [&](const Input& input) { return is_overwritten(input); });
    // Loads wait for their first use, so that fewer values are alive.
    for (size_t value = 0; value < instructions.size(); ++value) {
      if (operand_count(instructions[value].op) > 0) add_value(static_cast<int16_t>(value));
    }
    for (const Output& output : program_.outputs) add_value(output.value);
    if (!stores_last_) return;
    for (const Output& output : program_.outputs) add_store(output);
  }

  /// Lets a step take over the one before it, whose value nothing else needs.
  void pair_steps() {
    std::vector<Step>& steps = plan_.steps;
    for (Step& second : steps) {
      for (int which = 0; which < second.operand_count && !values_[second.value].is_pair; ++which) {
        Value& between = values_[second.operands[which]];
        const Step& first = steps[between.step];
        // Otherwise the first op would run more often than it must.
        const bool varies_alike = first.triggers == second.triggers &&
                                  first.shape.tall == second.shape.tall &&
                                  (first.shape.wide || !second.shape.wide);
        if (between.uses != 1 || between.is_pair || !varies_alike) continue;
        const Loops::Compute pair =
            plan_.loops.compute_pair(op_of(first), op_of(second), which == 1);
        if (pair == nullptr) continue;
        second.compute = pair;
        second.operands = {first.operands[0], first.operands[1], second.operands[1 - which]};
        ++second.operand_count;
        values_[second.value].is_pair = true;
        between.uses = 0;
      }
    }
    const auto is_taken = [&](const Step& step) { return values_[step.value].uses == 0; };
    steps.erase(std::remove_if(steps.begin(), steps.end(), is_taken), steps.end());
    for (size_t at = 0; at < steps.size(); ++at) {
      if (steps[at].kind < Kind::store) values_[steps[at].value].step = static_cast<int16_t>(at);
    }
  }

  /// A slot passes to a later value of its shape after its last use, unless its value must last.
  void assign_slots() {
    std::array<int16_t, 4> last_freed;
    last_freed.fill(Step::kNone);
    const auto list_of = [&](Shape shape) -> int16_t& {
      return last_freed[(shape.tall ? 2 : 0) + (shape.wide ? 1 : 0)];
    };
    const auto use = [&](int16_t index) {
      Value& value = values_[index];
      const Step& step = plan_.steps[value.step];
      if (--value.uses > 0 || step.triggers != kEveryTile) return;
      value.next_free = list_of(step.shape);
      list_of(step.shape) = index;
    };
    for (Step& step : plan_.steps) {
      if (step.kind >= Kind::store) {
        use(step.value);
        continue;
      }
      for (int which = 0; which < step.operand_count; ++which) {
        use(step.operands[which]);
      }
      const int64_t width = step.shape.wide ? plan_.pitch : plan_.loops.lanes;
      step.row_step = step.shape.tall ? width : 0;
      int16_t& freed = list_of(step.shape);
      if (step.triggers == kEveryTile && freed != Step::kNone) {
        step.slot = plan_.steps[values_[freed].step].slot;
        freed = values_[freed].next_free;
      } else {
        step.slot = plan_.slot_floats;
        plan_.slot_floats += step.shape.tall ? tiling_.rows * width : width;
      }
    }
  }

  /// Shares the next tile's lines between the steps, by the time that each takes.
  void spread_prefetches() {
    int64_t lines = 0;
    int64_t cost = 0;
    for (const Step& step : plan_.steps) {
      cost += cost_of(step);
      if (step.access == Step::kNone || step.kind == Kind::add_rows) continue;

      const Runs runs = plan_.accesses[step.access].runs_of(tiling_);
      if (runs.count == 0) continue;
      plan_.streams.push_back({step.access, runs});
      lines += runs.count * runs.lines;
    }
    // The processor follows a single unbroken stream well enough.
    const bool is_simple = plan_.streams.size() == 1 && plan_.streams[0].runs.count == 1 &&
                           rank_of(program_) - program_.first_column_dimension == 1;
    if (cost == 0 || is_simple) return plan_.streams.clear();
    for (Step& step : plan_.steps) step.prefetched_lines = divide_up(lines * cost_of(step), cost);
  }

 private:
  struct Value {
    Dimensions dimensions = 0;
    int16_t step = Step::kNone;
    int16_t uses = 0;
    int16_t next_free = Step::kNone;
    bool is_pair = false;
  };

  bool is_overwritten(const Input& input) const {
    return std::any_of(program_.outputs.begin(), program_.outputs.end(), [&](const Output& output) {
      return first_address(output) == first_address(input);
    });
  }

  Op op_of(const Step& step) const { return program_.instructions[step.value].op; }

  int64_t cost_of(const Step& step) const {
    if (step.triggers != kEveryTile) return 0;
    // The processor cannot follow the many rows of a transposition.
    if (step.access != Step::kNone && plan_.accesses[step.access].transposes()) return 1;
    if (step.kind == Kind::reduce || step.kind == Kind::add_rows) return 1;
    if (step.kind != Kind::compute || !step.shape.wide) return 0;
    return op_of(step) >= Op::square_root && op_of(step) <= Op::erf ? 3 : 1;
  }

  int16_t last_access() const { return static_cast<int16_t>(plan_.accesses.size() - 1); }

  Dimensions describe_load(const Input& input, Step& step) {
    Dimensions dimensions =
        dimensions_of(input.address) | dimensions_of_guards(program_, input.guards);
    step.kind = Kind::load;
    step.shape = {(dimensions & bit(tiling_.row_dimension)) != 0,
                  (dimensions & tile_columns_) != 0};
    if (step.shape.wide) dimensions |= kWidth;
    plan_.accesses.emplace_back(program_, tiling_, plan_.loops, input, step.shape);
    step.access = last_access();
    if (plan_.accesses.back().is_direct() && !is_overwritten(input)) step.home = step.access;
    return dimensions;
  }

  Dimensions describe_computation(const Instruction& instruction, Step& step) {
    Dimensions dimensions = 0;
    step.operand_count = operand_count(instruction.op);
    for (int which = 0; which < step.operand_count; ++which) {
      step.operands[which] = instruction.operands[which];
      add_value(step.operands[which]);
      Value& operand = values_[step.operands[which]];
      ++operand.uses;
      dimensions |= operand.dimensions;
      step.shape.tall |= plan_.steps[operand.step].shape.tall;
      step.shape.wide |= plan_.steps[operand.step].shape.wide;
    }
    step.compute = plan_.loops.compute(instruction.op);
    step.kind = is_reduction(instruction.op) ? Kind::reduce : Kind::compute;
    if (step.kind == Kind::compute) return dimensions;
    step.shape.wide = false;
    return dimensions | kWidth;
  }

  void add_value(int16_t index) {
    Value& value = values_[index];
    if (value.step != Step::kNone) return;
    const Instruction& instruction = program_.instructions[index];
    Step step;
    step.value = index;
    step.constant = instruction.constant;
    if (instruction.op == Op::load) {
      value.dimensions = describe_load(program_.inputs[instruction.index], step);
    } else if (instruction.op == Op::inside) {
      plan_.truths.push_back({&kOne, Element::fp32, {}, 1U << instruction.index});
      value.dimensions = describe_load(plan_.truths.back(), step);
    } else if (instruction.op != Op::constant) {
      value.dimensions = describe_computation(instruction, step);
    }
    const int moving = tiling_.moving_dimension;
    if (moving != kNoDimension && (value.dimensions & bit(moving)) == 0) {
      step.triggers = value.dimensions | kStart;
    }
    value.step = static_cast<int16_t>(plan_.steps.size());
    plan_.steps.push_back(step);
    if (stores_last_) return;
    for (const Output& output : program_.outputs) {
      if (output.value == index) add_store(output);
    }
  }

  void add_store(const Output& output) {
    ++values_[output.value].uses;
    plan_.accesses.emplace_back(program_, tiling_, plan_.loops, output);
    Step step;
    step.value = output.value;
    step.access = last_access();
    step.kind = output.store == Store::row ? Kind::store_row : Kind::store;
    if (output.store == Store::column_sum) {
      step.kind = Kind::add_rows;
      step.slot = plan_.sum_floats;
      plan_.sum_floats += plan_.pitch;
    }
    Step& source = plan_.steps[values_[output.value].step];
    const bool fills_tile = source.shape.wide && (source.shape.tall || tiling_.rows == 1);
    if (output.store == Store::each && plan_.accesses.back().is_direct() && !stores_last_ &&
        fills_tile && source.triggers == kEveryTile && source.home == Step::kNone) {
      source.home = step.home = step.access;
    }
    plan_.steps.push_back(step);
  }

  Plan& plan_;
  const Program& program_;
  const Tiling& tiling_;
  const Dimensions tile_columns_;
  std::vector<Value> values_;
  bool stores_last_ = false;  ///< An output replaces an input, so all loads must come first.
};

}  // namespace

Plan::Plan(const Program& arranged, const Tiling& chosen_tiling, const Loops& chosen_loops)
    : program(arranged),
      tiling(chosen_tiling),
      loops(chosen_loops),
      pitch(round_up(tiling.columns, loops.lanes)),
      reduces_pieces(tiling.pieces > 1 && has_reduction(program)) {
  Planner planner(*this);
  planner.write_steps();
  planner.pair_steps();
  planner.assign_slots();
  if (count_points(program) > kCachedPoints) planner.spread_prefetches();
}

}  // namespace mezzo::kernels::fused
