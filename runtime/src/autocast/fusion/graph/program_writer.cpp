#include "autocast/fusion/graph/program_writer.h"

#include <c10/util/bit_cast.h>

#include <algorithm>

#include "env/backends.h"

namespace mezzo::detail::autocast::graph {
namespace {

namespace fused = kernels::fused;

fused::Element element_for(c10::ScalarType type) {
  if (type == c10::kBool) return fused::Element::boolean;
  if (type == c10::kFloat) return fused::Element::fp32;
  return type == c10::kHalf ? fused::Element::fp16 : fused::Element::bf16;
}

Op rounding_to(c10::ScalarType type) {
  return type == c10::kHalf ? Op::round_fp16 : Op::round_bf16;
}

template <class Item, class Matches>
int16_t find_or_add(std::vector<Item>& items, const Item& item, Matches matches) {
  const auto found = std::find_if(items.begin(), items.end(), matches) - items.begin();
  if (found == static_cast<ptrdiff_t>(items.size())) items.push_back(item);
  return static_cast<int16_t>(found);
}

}  // namespace

int ProgramWriter::add(const fused::Instruction& instruction, c10::ScalarType exact_type) {
  const int position =
      find_or_add(program_.instructions, instruction, [&](const fused::Instruction& each) {
        return each.op == instruction.op && each.operands == instruction.operands &&
               each.index == instruction.index &&
               c10::bit_cast<uint32_t>(each.constant) ==
                   c10::bit_cast<uint32_t>(instruction.constant);
      });
  exact_types_.resize(program_.instructions.size(), exact_type);
  return position;
}

int ProgramWriter::constant(float value) {
  return add({Op::constant, {}, 0, value}, value == 0 || value == 1 ? c10::kBool : c10::kFloat);
}

int ProgramWriter::load(const void* data, c10::ScalarType type, const Affine& address,
                        uint32_t guards) {
  const fused::Input input{data, element_for(type), address, guards};
  const int16_t index = find_or_add(program_.inputs, input, [&](const fused::Input& each) {
    return each.data == data && each.type == input.type && each.guards == guards &&
           are_equal(each.address, address);
  });
  return add({Op::load, {}, index}, type);
}

int ProgramWriter::apply(Op op, c10::ArrayRef<int> operands) {
  fused::Instruction instruction{op};
  std::transform(operands.begin(), operands.end(), instruction.operands.begin(),
                 [](int operand) { return static_cast<int16_t>(operand); });
  const auto common = [&](int a, int b) {
    return c10::promoteTypes(exact_types_[a], exact_types_[b]);
  };
  switch (op) {
    case Op::less:
    case Op::less_equal:
    case Op::equal:
    case Op::not_equal:
      return add(instruction, c10::kBool);
    case Op::maximum:
    case Op::minimum:
      return add(instruction, common(operands[0], operands[1]));
    case Op::select:
      return add(instruction, common(operands[1], operands[2]));
    case Op::negate:
    case Op::absolute: {
      const c10::ScalarType type = exact_types_[operands[0]];
      return add(instruction, type == c10::kBool ? c10::kFloat : type);
    }
    default:
      return add(instruction, c10::kFloat);
  }
}

int ProgramWriter::round(int value, c10::ScalarType type) {
  if (type == c10::kFloat || exact_types_[value] == type || exact_types_[value] == c10::kBool)
    return value;
  if (type == c10::kBool) return apply(Op::not_equal, {value, constant(0)});
  return add({rounding_to(type), {static_cast<int16_t>(value)}}, type);
}

int ProgramWriter::guard(const Affine& position, int64_t size) {
  return find_or_add(program_.guards, fused::Guard{position, size}, [&](const fused::Guard& each) {
    return each.size == size && are_equal(each.position, position);
  });
}

int ProgramWriter::inside(int guard) {
  return add({Op::inside, {}, static_cast<int16_t>(guard)}, c10::kBool);
}

void ProgramWriter::store(int value, c10::ScalarType type, const Affine& address,
                          fused::Store store) {
  // The store rounds too.
  const fused::Instruction& last = program_.instructions[value];
  if (env::is_16_bit(type) && last.op == rounding_to(type)) value = last.operands[0];
  program_.outputs.push_back(
      {nullptr, element_for(type), address, store, static_cast<int16_t>(value)});
}

bool ProgramWriter::fits() const {
  return length() <= fused::kMaxInstructions && program_.inputs.size() <= fused::kMaxInputs &&
         program_.guards.size() <= fused::kMaxGuards &&
         program_.outputs.size() <= fused::kMaxOutputs;
}

int64_t ProgramWriter::share_inside(uint32_t guards, const Space& space, int64_t amount) const {
  for (size_t i = 0; i < std::min<size_t>(program_.guards.size(), fused::kMaxGuards); ++i) {
    if ((guards >> i & 1U) == 0) continue;
    const fused::Guard& guard = program_.guards[i];
    const auto [lowest, highest] = space.range_of(guard.position);
    const int64_t inside = std::min(highest + 1, guard.size) - std::max<int64_t>(lowest, 0);
    amount = amount / (highest + 1 - lowest) * inside;
  }
  return amount;
}

void ProgramWriter::drop_unused_instructions() {
  std::vector<fused::Instruction>& all = program_.instructions;
  std::vector<bool> is_used(all.size());
  for (const fused::Output& output : program_.outputs) is_used[output.value] = true;
  for (size_t i = all.size(); i-- > 0;) {
    for (int k = 0; is_used[i] && k < operand_count(all[i].op); ++k)
      is_used[all[i].operands[k]] = true;
  }
  std::vector<int16_t> positions(all.size());
  int16_t kept = 0;
  for (size_t i = 0; i < all.size(); ++i) {
    if (!is_used[i]) continue;
    for (int k = 0; k < operand_count(all[i].op); ++k)
      all[i].operands[k] = positions[all[i].operands[k]];
    all[kept] = all[i];
    positions[i] = kept++;
  }
  all.resize(kept);
  for (fused::Output& output : program_.outputs) output.value = positions[output.value];
}

void ProgramWriter::merge_loops() {
  c10::SmallVector<Affine*, 32> functions;
  for (fused::Input& input : program_.inputs) functions.push_back(&input.address);
  for (fused::Output& output : program_.outputs) functions.push_back(&output.address);
  for (fused::Guard& guard : program_.guards) functions.push_back(&guard.position);
  std::vector<int64_t>& sizes = program_.sizes;
  for (int inner = static_cast<int>(sizes.size()) - 1; inner > 0; --inner) {
    const auto continues = [&](const Affine* function) {
      return function->strides[inner - 1] == function->strides[inner] * sizes[inner];
    };
    if (inner == program_.first_row_dimension || inner == program_.first_column_dimension ||
        !std::all_of(functions.begin(), functions.end(), continues)) {
      continue;
    }
    sizes[inner] *= sizes[inner - 1];
    sizes.erase(sizes.begin() + inner - 1);
    for (Affine* function : functions) {
      auto& strides = function->strides;
      *std::move(strides.begin() + inner, strides.end(), strides.begin() + inner - 1) = 0;
    }
    for (int* first : {&program_.first_row_dimension, &program_.first_column_dimension})
      *first -= *first > inner ? 1 : 0;
  }
}

fused::Program ProgramWriter::finish(c10::IntArrayRef sizes, int first_row, int first_column) && {
  program_.sizes = sizes.vec();
  program_.first_row_dimension = first_row;
  program_.first_column_dimension = first_column;
  drop_unused_instructions();
  merge_loops();
  return std::move(program_);
}

}  // namespace mezzo::detail::autocast::graph
