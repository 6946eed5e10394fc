#include "cpu/fused_simplify.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "cpu/fused_space.h"

namespace mezzo::kernels::fused {
namespace {

/// A part must have this many points, and runs this long in memory, to be worth its own pass.
constexpr int64_t kPartPoints = 4096;
constexpr int64_t kPartRun = 128;

void clear_idle_strides(Program& program) {
  visit_affines(program, [&](Affine& affine) {
    for (int d = 0; d < kMaxDimensions; ++d) {
      if (d >= rank_of(program) || program.sizes[d] == 1) affine.strides[d] = 0;
    }
  });
}

void settle_guards(Program& program) {
  uint32_t always = 0;
  uint32_t never = 0;
  for (size_t index = 0; index < program.guards.size(); ++index) {
    const auto& [position, size] = program.guards[index];
    int64_t last = position.offset;
    for (int d = 0; d < rank_of(program); ++d) last += position.strides[d] * (program.sizes[d] - 1);
    if (position.offset >= 0 && last < size) always |= 1U << index;
    if (last < 0 || position.offset >= size || size <= 0) never |= 1U << index;
  }
  for (Input& input : program.inputs) input.guards &= ~always;
  for (Instruction& instruction : program.instructions) {
    if (instruction.op == Op::load && (program.inputs[instruction.index].guards & never) != 0) {
      instruction = {};
    } else if (instruction.op == Op::inside && ((always | never) >> instruction.index & 1) != 0) {
      instruction = {Op::constant, {}, 0, static_cast<float>(always >> instruction.index & 1)};
    }
  }
}

bool rounds_to(Op op, Element type) {
  return (op == Op::round_bf16 && type == Element::bf16) ||
         (op == Op::round_fp16 && type == Element::fp16);
}

/// Makes the users of an instruction that only passes on an operand use that operand.
void bypass_copies(Program& program, bool has_one_column) {
  std::vector<int16_t> source(program.instructions.size());
  for (size_t at = 0; at < source.size(); ++at) {
    Instruction& instruction = program.instructions[at];
    const Op op = instruction.op;
    auto& operands = instruction.operands;
    source[at] = static_cast<int16_t>(at);
    if (operand_count(op) == 0) continue;
    for (int which = 0; which < operand_count(op); ++which) {
      operands[which] = source[operands[which]];
    }
    const Instruction& first = program.instructions[operands[0]];
    const bool is_rounded = first.op == Op::load
                                ? rounds_to(op, program.inputs[first.index].type)
                                : first.op == op && (op == Op::round_bf16 || op == Op::round_fp16);
    if (is_rounded || (is_reduction(op) && has_one_column)) source[at] = operands[0];
    if (op == Op::select && first.op == Op::constant) {
      source[at] = operands[first.constant != 0 ? 1 : 2];
    }
  }
  for (Output& output : program.outputs) {
    output.value = source[output.value];
    const Instruction& last = program.instructions[output.value];
    if (output.store != Store::column_sum && rounds_to(last.op, output.type)) {
      output.value = last.operands[0];
    }
  }
}

/// Vectors run along the columns, so a single column is turned into a row.
void turn_single_column(Program& program) {
  for (Output& output : program.outputs) {
    if (output.store != Store::column_sum) {
      output.store = Store::each;
      continue;
    }
    program.instructions.push_back({Op::row_sum, {output.value}});
    output.value = static_cast<int16_t>(program.instructions.size() - 1);
    output.store = Store::row;
  }
  program.first_column_dimension = std::exchange(program.first_row_dimension, 0);
}

void drop_unused(Program& program) {
  std::vector<Instruction>& instructions = program.instructions;
  constexpr int16_t kUnused = -1;
  std::vector<int16_t> position(instructions.size(), kUnused);
  for (const Output& output : program.outputs) position[output.value] = 0;
  for (size_t at = instructions.size(); at-- > 0;) {
    if (position[at] == kUnused) continue;
    for (int which = 0; which < operand_count(instructions[at].op); ++which) {
      position[instructions[at].operands[which]] = 0;
    }
  }
  std::vector<Input> inputs;
  inputs.reserve(program.inputs.size());
  uint32_t guards = 0;
  int16_t count = 0;
  for (size_t at = 0; at < instructions.size(); ++at) {
    if (position[at] == kUnused) continue;
    Instruction instruction = instructions[at];
    for (int which = 0; which < operand_count(instruction.op); ++which) {
      instruction.operands[which] = position[instruction.operands[which]];
    }
    if (instruction.op == Op::inside) guards |= 1U << instruction.index;
    if (instruction.op == Op::load) {
      inputs.push_back(program.inputs[instruction.index]);
      instruction.index = static_cast<int16_t>(inputs.size() - 1);
      guards |= inputs.back().guards;
    }
    instructions[count] = instruction;
    position[at] = count++;
  }
  instructions.resize(count);
  program.inputs = std::move(inputs);
  for (Output& output : program.outputs) output.value = position[output.value];
  for (size_t index = 0; index < program.guards.size(); ++index) {
    if ((guards >> index & 1) == 0) program.guards[index] = {};
  }
}

Program slice(Program program, int dimension, int64_t begin, int64_t end) {
  program.sizes[dimension] = end - begin;
  visit_affines(program,
                [&](Affine& affine) { affine.offset += affine.strides[dimension] * begin; });
  return program;
}

}  // namespace

void simplify(Program& program) {
  clear_idle_strides(program);
  if (!program.guards.empty()) settle_guards(program);
  const bool has_one_column =
      count_points(program, program.first_column_dimension, rank_of(program)) == 1;
  bypass_copies(program, has_one_column);
  if (has_one_column) turn_single_column(program);
  drop_unused(program);
}

std::vector<Program> cut_at_guard(const Program& program) {
  const int64_t points = count_points(program);
  if (program.guards.empty() || points < 2 * kPartPoints || !is_pointwise(program)) return {};
  for (const auto& [position, limit] : program.guards) {
    for (int d = 0; d < rank_of(program); ++d) {
      if (dimensions_of(position) != bit(d)) continue;
      const int64_t size = program.sizes[d];
      for (const int64_t edge : {-position.offset, limit - position.offset}) {
        const int64_t cut = divide_up(edge, position.strides[d]);
        const int64_t shorter = std::min(cut, size - cut);
        if (shorter * (points / size) >= kPartPoints &&
            shorter * program.outputs[0].address.strides[d] >= kPartRun) {
          return {slice(program, d, 0, cut), slice(program, d, cut, size)};
        }
      }
    }
  }
  return {};
}

}  // namespace mezzo::kernels::fused
