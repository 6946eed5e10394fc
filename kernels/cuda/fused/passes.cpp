#include "cuda/fused/passes.h"

#include <algorithm>

namespace mezzo::kernels::fused::gpu {
namespace {

uint8_t dimensions_read_by(const Structure& structure, const Operand& operand) {
  uint8_t varies = operand.varies;
  for (int guard = 0; operand.guards >> guard != 0; ++guard) {
    if (operand.guards >> guard & 1) varies |= structure.operands[kFirstGuard + guard].varies;
  }
  return varies;
}

void trace_forward(const Structure& structure, Passes& passes) {
  for (int i = 0; i < structure.step_count; ++i) {
    const Step& step = structure.steps[i];
    Passes::Value& value = passes.values[i];
    if (step.op == Op::load || step.op == Op::inside) {
      value.varies = dimensions_read_by(structure, structure.operands[step.from[0]]);
    }
    for (int j = 0; j < operand_count(step.op); ++j) {
      value.varies |= passes.values[step.from[j]].varies;
      value.ready = std::max(value.ready, passes.values[step.from[j]].ready);
    }
    if (!is_reduction(step.op)) continue;
    value.varies &= ~structure.column_bits();
    passes.last = std::max<int>(passes.last, ++value.ready);
    ++passes.reductions;
  }
}

void use_in(uint8_t pass, Passes::Value& value) {
  value.first_use = std::min(value.first_use, pass);
  value.last_use = std::max(value.last_use, pass);
}

void trace_backward(const Structure& structure, Passes& passes) {
  passes.storing = std::max(passes.last - 1, 0);
  for (int i = kFirstOutput; i < kFirstGuard; ++i) {
    const Operand& output = structure.operands[i];
    if (!output.is_used) continue;
    Passes::Value& value = passes.values[output.value];
    use_in(value.ready, value);
    if (output.store == Store::column_sum) ++passes.column_sums;
    if (is_stored_by_row(structure, passes, output)) continue;
    passes.storing = std::max<int>(passes.storing, value.ready);
  }
  for (int i = structure.step_count - 1; i >= 0; --i) {
    const Step& step = structure.steps[i];
    const Passes::Value& value = passes.values[i];
    const uint8_t pass = is_reduction(step.op) ? value.ready - 1 : value.first_use;
    for (int j = 0; j < operand_count(step.op); ++j) use_in(pass, passes.values[step.from[j]]);
  }
}

void count_registers(const Structure& structure, Passes& passes) {
  std::array<int16_t, kMaxInstructions + 1> change{};
  for (int i = 0; i < structure.step_count; ++i) {
    const Passes::Value& value = passes.values[i];
    if ((value.varies & structure.column_bits()) == 0) continue;
    if (structure.steps[i].op == Op::load) {
      ++passes.loads;
      if ((value.varies & structure.row_bits()) != 0) ++passes.loads_of_rows;
    }
    ++change[value.first_use];
    --change[value.last_use];
  }
  for (int pass = 0, kept = 0; pass < passes.last; ++pass) {
    kept += change[pass];
    passes.kept = std::max(passes.kept, kept);
  }
}

}  // namespace

Passes find_passes(const Structure& structure) {
  Passes passes;
  trace_forward(structure, passes);
  trace_backward(structure, passes);
  count_registers(structure, passes);
  return passes;
}

bool is_stored_by_row(const Structure& structure, const Passes& passes, const Operand& output) {
  return output.store == Store::row && structure.walk != Walk::down &&
         !is_in_slots(structure, passes.values[output.value]);
}

bool is_in_slots(const Structure& structure, const Passes::Value& value) {
  const unsigned rows = structure.walk == Walk::down ? structure.row_bits() : 0;
  return (value.varies & (structure.column_bits() | rows)) != 0;
}

}  // namespace mezzo::kernels::fused::gpu
