#include "cuda/fused/expressions.h"

namespace mezzo::kernels::fused::gpu {
namespace {

const char* pattern_of(Op op) {
  // clang-format off
  switch (op) {
    case Op::round_fp16: return "round_fp16($)";
    case Op::round_bf16: return "round_bf16($)";
    case Op::negate: return "-$";
    case Op::absolute: return "fabsf($)";
    case Op::square_root: return "sqrtf($)";
    case Op::exp: return "expf($)";
    case Op::expm1: return "expm1f($)";
    case Op::log: return "logf($)";
    case Op::log1p: return "log1pf($)";
    case Op::sin: return "sinf($)";
    case Op::cos: return "cosf($)";
    case Op::tanh: return "tanhf($)";
    case Op::sigmoid: return "1.f / (1.f + expf(-$))";
    case Op::erf: return "erff($)";
    case Op::add: return "$ + $";
    case Op::subtract: return "$ - $";
    case Op::multiply: return "$ * $";
    case Op::divide: return "$ / $";
    case Op::maximum: return "maximum($, $)";
    case Op::minimum: return "minimum($, $)";
    case Op::less: return "$ < $ ? 1.f : 0.f";
    case Op::less_equal: return "$ <= $ ? 1.f : 0.f";
    case Op::equal: return "$ == $ ? 1.f : 0.f";
    case Op::not_equal: return "$ != $ ? 1.f : 0.f";
    case Op::multiply_add: return "fmaf($, $, $)";
    case Op::select: return "$ != 0.f ? $ : $";
    case Op::load: case Op::constant: case Op::inside: case Op::row_sum: case Op::row_max: break;
  }
  // clang-format on
  return "";
}

}  // namespace

std::string formula(Op op, const std::array<std::string, 3>& operands) {
  return fill(pattern_of(op), {operands[0], operands[1], operands[2]});
}

void write_coordinates(const Structure& structure, int first, int end, const char* flat,
                       Text& out) {
  if (first == end) return;
  out.line("Index rest$ = $;", {first, flat});
  for (int d = end - 1; d >= first; --d) {
    std::string value = fill(d > first ? "take(rest$, a.size$)" : "rest$", {first, d});
    if (structure.lane_bit() >> d == 1) value += fill(" * $", {structure.width});
    out.line("const Index p$ = $;", {d, value});
  }
}

std::string chunk_type(const Operand& operand, int lanes) {
  constexpr std::array<const char*, 4> kNames = {"Fp32", "Fp16", "Bf16", "Boolean"};
  return fill("Chunk<$, $>", {kNames[static_cast<size_t>(operand.type)], lanes});
}

std::string index_of(const Structure& structure, int operand, bool at_lane) {
  const Operand& found = structure.operands[operand];
  std::string sum;
  for (int d = 0; d < structure.dimensions; ++d) {
    if ((found.varies >> d & 1) == 0) continue;
    if (!sum.empty()) sum += " + ";
    sum += fill(at_lane && structure.lane_bit() >> d == 1 ? "(p$ + l)" : "p$", {d});
    if ((found.unit >> d & 1) == 0) sum += fill(" * a.stride$_$", {operand, d});
  }
  return sum.empty() ? "0" : sum;
}

std::string guard_holds(const Structure& structure, int guard, bool at_lane) {
  // Below the low bound, the difference wraps around.
  const bool lanes_differ = at_lane && !structure.operands[guard].is_whole;
  return fill("$ - a.low$ < a.count$", {index_of(structure, guard, lanes_differ), guard, guard});
}

std::string guarded(std::string condition, const Structure& structure, int input, bool at_lane) {
  for (int guard = 0; guard < kMaxGuards; ++guard) {
    if ((structure.operands[input].guards >> guard & 1) == 0) continue;
    condition.append(" && ").append(guard_holds(structure, kFirstGuard + guard, at_lane));
  }
  return condition;
}

void write_chunk_store(const Structure& structure, int output, const std::string& values,
                       Text& out) {
  const Operand& operand = structure.operands[output];
  if (operand.store == Store::row) {
    out.line("if (chunk == 0) $::store(a.data$, $, $);",
             {chunk_type(operand, 1), output, index_of(structure, output, false), values});
  } else if (operand.is_whole) {
    out.line("$::store(a.data$, $, $$);",
             {chunk_type(operand, structure.width), output, index_of(structure, output, false),
              values, structure.is_ragged ? ", lanes" : ""});
  } else {
    out.open_unrolled("l", structure.width);
    out.line("if (l < lanes) $::store(a.data$, $, $ + l);",
             {chunk_type(operand, 1), output, index_of(structure, output, true), values});
    out.close();
  }
}

}  // namespace mezzo::kernels::fused::gpu
