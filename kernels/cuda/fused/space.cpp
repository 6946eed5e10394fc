#include "cuda/fused/space.h"

#include <algorithm>

namespace mezzo::kernels::fused::gpu {
namespace {

enum class Group { batch, row, column };

/// Each operand's place in the program, or null if nothing needs it.
using Places = std::array<const Affine*, kMaxOperands>;

void use_guard(const Program& program, int index, Plan& plan, Places& places) {
  plan.structure.operands[kFirstGuard + index].is_used = true;
  places[kFirstGuard + index] = &program.guards[index].position;
}

void use_memory(int number, const void* data, Element type, const Affine& address, Plan& plan,
                Places& places) {
  plan.structure.operands[number].is_used = true;
  plan.structure.operands[number].type = type;
  plan.figures.operands[number].address =
      reinterpret_cast<uintptr_t>(data) + static_cast<uintptr_t>(address.offset) * bytes_of(type);
  places[number] = &address;
}

void use_input(const Program& program, int index, Plan& plan, Places& places) {
  const Input& input = program.inputs[index];
  use_memory(index, input.data, input.type, input.address, plan, places);
  plan.structure.operands[index].guards = static_cast<uint8_t>(input.guards);
  for (int guard = 0; input.guards >> guard != 0; ++guard) {
    if (input.guards >> guard & 1) use_guard(program, guard, plan, places);
  }
}

Places copy_live_steps(const Program& program, Plan& plan) {
  const int count = static_cast<int>(program.instructions.size());
  std::array<bool, kMaxInstructions> is_live{};
  for (const Output& output : program.outputs) is_live[output.value] = true;
  for (int i = count - 1; i >= 0; --i) {
    const Instruction& instruction = program.instructions[i];
    if (!is_live[i]) continue;
    for (int j = 0; j < operand_count(instruction.op); ++j) is_live[instruction.operands[j]] = true;
  }

  Structure& structure = plan.structure;
  Places places{};
  std::array<uint8_t, kMaxInstructions> moved_to{};
  for (int i = 0; i < count; ++i) {
    const Instruction& instruction = program.instructions[i];
    if (!is_live[i]) continue;
    moved_to[i] = structure.step_count++;
    Step& step = structure.steps[moved_to[i]];
    step.op = instruction.op;
    plan.figures.constants[moved_to[i]] = instruction.constant;
    for (int j = 0; j < operand_count(step.op); ++j) {
      step.from[j] = moved_to[instruction.operands[j]];
    }
    if (step.op == Op::load) {
      step.from[0] = static_cast<uint8_t>(instruction.index);
      use_input(program, instruction.index, plan, places);
    } else if (step.op == Op::inside) {
      step.from[0] = static_cast<uint8_t>(kFirstGuard + instruction.index);
      use_guard(program, instruction.index, plan, places);
    }
  }
  int number = kFirstOutput;
  for (const Output& output : program.outputs) {
    use_memory(number, output.data, output.type, output.address, plan, places);
    structure.operands[number].store = output.store;
    structure.operands[number++].value = moved_to[output.value];
  }
  return places;
}

/// The group of each dimension. One that the program treats like another is merged into it.
std::array<Group, kMaxDimensions> regroup(const Program& program, const Structure& structure) {
  bool needs_rows = false;
  bool sums_columns = false;
  for (int i = 0; i < structure.step_count; ++i) needs_rows |= is_reduction(structure.steps[i].op);
  for (const Output& output : program.outputs) {
    needs_rows |= output.store == Store::row;
    sums_columns |= output.store == Store::column_sum;
  }
  std::array<Group, kMaxDimensions> groups{};
  groups.fill(Group::column);
  if (!needs_rows && !sums_columns) return groups;
  Group of_batches = Group::column;
  if (needs_rows) of_batches = sums_columns ? Group::batch : Group::row;
  std::fill_n(groups.begin(), program.first_column_dimension, Group::row);
  std::fill_n(groups.begin(), program.first_row_dimension, of_batches);
  return groups;
}

/// The operand with the most traffic. Outputs count more, since no cache softens a scattered store.
const Affine& leader_of(const Program& program, const Structure& structure, const Places& places) {
  static constexpr Affine kNone;
  const Affine* leader = &kNone;
  double most = 0;
  for (int i = 0; i < kFirstGuard; ++i) {
    if (places[i] == nullptr) continue;
    double traffic = bytes_of(structure.operands[i].type) * (i < kFirstOutput ? 1 : 4);
    for (size_t d = 0; d < program.sizes.size(); ++d) {
      if (places[i]->strides[d] != 0) traffic *= static_cast<double>(program.sizes[d]);
    }
    if (traffic < most) continue;
    most = traffic;
    leader = places[i];
  }
  return *leader;
}

bool continues(const Places& places, int outer, int inner, int64_t inner_size) {
  return std::all_of(places.begin(), places.end(), [&](const Affine* place) {
    return place == nullptr || place->strides[outer] == place->strides[inner] * inner_size;
  });
}

/// Returns the program's dimension whose strides each of the plan's has.
std::array<int, kMaxDimensions> merge_dimensions(const Program& program, const Places& places,
                                                 Plan& plan) {
  Structure& structure = plan.structure;
  const std::array<Group, kMaxDimensions> groups = regroup(program, structure);
  const Affine& leader = leader_of(program, structure, places);
  const auto is_outside = [&](int a, int b) {
    if (groups[a] != groups[b]) return groups[a] < groups[b];
    // A stride of 0 wraps around, and so goes outermost.
    return static_cast<uint64_t>(leader.strides[a] - 1) >
           static_cast<uint64_t>(leader.strides[b] - 1);
  };
  std::array<int, kMaxDimensions> order{};
  int count = 0;
  for (int d = 0; d < static_cast<int>(program.sizes.size()); ++d) {
    if (program.sizes[d] == 1) continue;
    int at = count++;
    for (; at > 0 && is_outside(d, order[at - 1]); --at) order[at] = order[at - 1];
    order[at] = d;
  }

  std::array<int, kMaxDimensions> sources{};
  for (int i = 0; i < count; ++i) {
    const int d = order[i];
    const bool merges = i > 0 && groups[order[i - 1]] == groups[d] &&
                        continues(places, order[i - 1], d, program.sizes[d]);
    if (!merges) plan.figures.sizes[structure.dimensions++] = 1;
    plan.figures.sizes[structure.dimensions - 1] *= program.sizes[d];
    sources[structure.dimensions - 1] = d;
    if (groups[d] == Group::batch) structure.first_row = structure.dimensions;
    if (groups[d] != Group::column) structure.first_column = structure.dimensions;
  }
  return sources;
}

}  // namespace

void describe_space(const Program& program, Plan& plan) {
  const Places places = copy_live_steps(program, plan);
  const std::array<int, kMaxDimensions> sources = merge_dimensions(program, places, plan);
  for (int i = 0; i < kMaxOperands; ++i) {
    if (places[i] == nullptr) continue;
    Operand& operand = plan.structure.operands[i];
    OperandFigures& figures = plan.figures.operands[i];
    for (int d = 0; d < plan.structure.dimensions; ++d) {
      const int64_t stride = places[i]->strides[sources[d]];
      figures.strides[d] = stride;
      figures.extent += stride * (plan.figures.sizes[d] - 1);
      if (stride != 0) operand.varies |= 1U << d;
      if (stride == 1) operand.unit |= 1U << d;
    }
    if (i < kFirstGuard) continue;
    // Cut to the indices that occur, the bounds fit wherever those do.
    const auto cut = [&](__int128_t bound) {
      return static_cast<int64_t>(std::clamp<__int128_t>(bound, 0, figures.extent + 1));
    };
    const __int128_t offset = places[i]->offset;
    figures.low = cut(-offset);
    figures.high = std::max(figures.low, cut(program.guards[i - kFirstGuard].size - offset));
  }
}

double traffic_of(const Plan& plan, int operand) {
  const Operand& found = plan.structure.operands[operand];
  if (!found.is_used) return 0;
  double traffic = bytes_of(found.type);
  for (int d = 0; d < plan.structure.dimensions; ++d) {
    if (found.varies >> d & 1) traffic *= static_cast<double>(plan.figures.sizes[d]);
  }
  return traffic;
}

}  // namespace mezzo::kernels::fused::gpu
