#include "cuda/fused/arguments.h"

#include <cstdint>
#include <cstring>

namespace mezzo::kernels::fused::gpu {
namespace {

/// A field is called `stem`, then `number`, then `_dimension`, of which the last two may be absent.
struct FieldName {
  const char* stem;
  int number = -1;
  int dimension = -1;
};

// The widest types come first, so there is no padding.
template <typename Fields>
void list_fields(const Structure& structure, const Figures& figures, uintptr_t scratch,
                 Fields& fields) {
  fields.pointer({"column_scratch"}, scratch);
  fields.pointer({"row_scratch"}, scratch + figures.column_scratch * sizeof(float));
  for (int i = 0; i < kFirstGuard; ++i) {
    if (structure.operands[i].is_used) fields.pointer({"data", i}, figures.operands[i].address);
  }
  fields.index({"batches"}, figures.batches);
  fields.index({"rows"}, figures.rows);
  fields.index({"chunks"}, figures.chunks);
  fields.index({"split_chunks"}, figures.split_chunks);
  fields.index({"finish_shift"}, figures.finish_shift);
  fields.divisor({"splits"}, figures.splits);
  fields.divisor({"bands"}, figures.bands);
  for (int d = 0; d < structure.dimensions; ++d) {
    const int lanes = structure.lane_bit() >> d == 1 ? structure.width : 1;
    if (lanes > 1) fields.index({"inner_size"}, figures.sizes[d]);
    // A group's outermost coordinate is what is left after the others.
    if (d == 0 || d == structure.first_row || d == structure.first_column) continue;
    fields.divisor({"size", d}, (figures.sizes[d] + lanes - 1) / lanes);
  }
  for (int i = 0; i < kMaxOperands; ++i) {
    const Operand& operand = structure.operands[i];
    const OperandFigures& values = figures.operands[i];
    if (!operand.is_used) continue;
    for (int d = 0; d < structure.dimensions; ++d) {
      if ((operand.varies & ~operand.unit) >> d & 1) {
        fields.index({"stride", i, d}, values.strides[d]);
      }
    }
    if (i < kFirstGuard) continue;
    fields.index({"low", i}, values.low);
    fields.index({"count", i}, values.high - values.low);
  }
  for (int i = 0; i < structure.step_count; ++i) {
    if (structure.steps[i].op == Op::constant) fields.number({"constant", i}, figures.constants[i]);
  }
}

constexpr size_t kMostIndices =
    6 + 3 * (kMaxDimensions + 1) + kMaxOperands * kMaxDimensions + 2 * kMaxGuards;
static_assert(8 * (2 + kFirstGuard + kMostIndices) + sizeof(float) * kMaxInstructions <=
              sizeof(Arguments));

template <typename Index, typename Product>
struct FieldPacker {
  std::byte* next;

  template <typename Value>
  void put(Value value) {
    std::memcpy(next, &value, sizeof(value));
    next += sizeof(value);
  }

  void pointer(FieldName /*name*/, uintptr_t value) { put<uint64_t>(value); }
  void index(FieldName /*name*/, int64_t value) { put(static_cast<Index>(value)); }
  void number(FieldName /*name*/, float value) { put(value); }

  // Granlund and Montgomery's multiplier, which the prelude's `take` uses.
  void divisor(FieldName /*name*/, int64_t size) {
    const int shift = size == 1 ? 0 : 64 - __builtin_clzll(size - 1);
    const Product excess = (Product{1} << shift) - size;
    put(static_cast<Index>(size));
    put(static_cast<Index>((excess << 8 * sizeof(Index)) / size + 1));
    put(static_cast<Index>(shift));
  }
};

struct FieldDeclarer {
  std::string text;

  void declare(const char* type, FieldName name) {
    text.append("  ").append(type).append(" ").append(name.stem);
    if (name.number >= 0) text += std::to_string(name.number);
    if (name.dimension >= 0) text.append("_").append(std::to_string(name.dimension));
    text += ";\n";
  }

  void pointer(FieldName name, uintptr_t /*value*/) {
    declare(name.number < 0 ? "float*" : "char*", name);
  }
  void index(FieldName name, int64_t /*value*/) { declare("Index", name); }
  void number(FieldName name, float /*value*/) { declare("float", name); }
  void divisor(FieldName name, int64_t /*size*/) { declare("Divisor<Index>", name); }
};

}  // namespace

void pack_arguments(const Plan& plan, void* scratch, Arguments& arguments) {
  const auto pack_with = [&](auto packer) {
    list_fields(plan.structure, plan.figures, reinterpret_cast<uintptr_t>(scratch), packer);
  };
  if (plan.structure.is_wide) {
    pack_with(FieldPacker<uint64_t, __uint128_t>{arguments.bytes.data()});
  } else {
    pack_with(FieldPacker<uint32_t, uint64_t>{arguments.bytes.data()});
  }
}

std::string declare_arguments(const Structure& structure) {
  FieldDeclarer declarer{"struct Arguments {\n"};
  list_fields(structure, Figures{}, 0, declarer);
  return declarer.text + "};\n";
}

}  // namespace mezzo::kernels::fused::gpu
