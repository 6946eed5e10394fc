#include "fused_cuda/cases.h"

#include <array>
#include <cstring>
#include <limits>

namespace mezzo::kernels::test {
namespace {

using fused::Affine;
using fused::Element;
using fused::Op;
using fused::Store;

NamedCase resized(const std::string& name, const Sizes& sizes, int multiprocessors = 2) {
  std::string title = name;
  for (const int64_t size : sizes) title.append("_").append(std::to_string(size));
  return {title,
          [=](const Allocate& allocate) { return typical_fused_case(name, allocate, sizes); },
          {multiprocessors}};
}

NamedCase written(const char* name, const std::array<Sizes, 3>& groups,
                  void (*write)(FusedBuilder&)) {
  return {name, [=](const Allocate& allocate) {
            FusedBuilder builder(groups[0], groups[1], groups[2], allocate);
            write(builder);
            return builder.finish();
          }};
}

NamedCase wide(NamedCase narrow) {
  narrow.name += "_wide";
  narrow.limits.narrow_indices = 0;
  return narrow;
}

void softmax_in(FusedBuilder& b, const Affine& address) {
  const int x = b.load(Element::fp16, address);
  const int powers = b.apply(Op::exp, b.apply(Op::subtract, x, b.apply(Op::row_max, x)));
  const int total = b.apply(Op::row_sum, powers);
  b.store(b.apply(Op::divide, powers, total), Element::fp32, address);
  b.store(total, Element::fp32, b.dense({0}), Store::row);
}

void softmax(FusedBuilder& b) { softmax_in(b, b.dense()); }
void softmax_across_rows(FusedBuilder& b) { softmax_in(b, b.dense({1, 0})); }

/// Over batches, rows and columns, whose rows are padded to whole chunks.
void padded_sums(FusedBuilder& b, bool reduces) {
  const Sizes& sizes = b.program().sizes;
  Affine padded;
  padded.strides = {sizes[1] * (sizes[2] + 8 - sizes[2] % 8), sizes[2] + 8 - sizes[2] % 8, 1};
  const int scale = b.load(Element::fp32, b.dense({0, 1}));
  // A lane past the end would add 1.
  int x = b.apply(Op::exp, b.apply(Op::multiply, b.load(Element::bf16, padded), scale));
  const int of_row = reduces ? b.apply(Op::row_sum, x) : scale;
  x = b.apply(Op::multiply, x, of_row);
  b.store(x, Element::bf16, padded);
  b.store(x, Element::fp32, b.dense({0, 2}), Store::column_sum);
  b.store(of_row, Element::fp32, b.dense({0, 1}), Store::row);
}

void sums_with_reduction(FusedBuilder& b) { padded_sums(b, true); }
void sums_alone(FusedBuilder& b) { padded_sums(b, false); }

void mask_in_place(FusedBuilder& b) {
  const int x = b.load(Element::fp16, b.dense());
  const int mask = b.load(Element::boolean, b.dense());
  b.store(b.apply(Op::less, x, mask), Element::boolean, b.dense());
  b.store_over_input(b.apply(Op::select, mask, x, b.constant(-3)), 0);
}

void special_values(FusedBuilder& b) {
  using Floats = std::numeric_limits<float>;
  const std::array<float, 12> values = {0.F,     -0.F,    Floats::infinity(),  -Floats::infinity(),
                                        1e-40F,  65520.F, Floats::quiet_NaN(), Floats::max(),
                                        -104.5F, 6e-8F,   1.00390625F,         -1.F};
  const int x = b.load(Element::fp32, b.dense({0}));
  const int y = b.load(Element::fp32, b.dense({1}));
  for (const fused::Input& input : b.program().inputs) {
    std::memcpy(const_cast<void*>(input.data), values.data(), sizeof(values));
  }
  for (const Op op : {Op::maximum, Op::minimum, Op::divide, Op::not_equal, Op::round_fp16,
                      Op::round_bf16, Op::sigmoid}) {
    b.store(b.apply(op, x, y), Element::fp32, b.dense());
  }
  b.store(y, Element::fp16, b.dense());
  b.store(y, Element::bf16, b.dense());
  b.store(b.apply(Op::row_max, b.apply(Op::minimum, x, y)), Element::fp32, b.dense({0}),
          Store::row);
}

void every_op(FusedBuilder& b) {
  const int x = b.load(Element::fp16, b.dense());
  const int y = b.apply(Op::absolute, b.load(Element::bf16, b.dense()));
  int sum = b.inside(b.guard(b.dense({1}), 5));
  for (auto op = static_cast<int>(Op::round_fp16); op <= static_cast<int>(Op::select); ++op) {
    sum = b.apply(Op::add, sum, b.apply(static_cast<Op>(op), y, x, y));
  }
  b.store(sum, Element::fp32, b.dense());
}

void most_operands(FusedBuilder& b) {
  // Strides that are neither 0 nor 1, and that let no dimensions merge, are all arguments.
  Affine address = b.dense({7, 0, 6, 1, 5, 2, 4, 3});
  for (int64_t& stride : address.strides) stride *= 2;
  Affine other = b.dense();
  for (int64_t& stride : other.strides) stride *= 3;
  for (int i = 0; i < fused::kMaxGuards; ++i) b.guard(other, 100 * (i + 1L));
  int sum = b.load(Element::fp32, address);
  for (int i = 1; i < fused::kMaxInputs; ++i) {
    const uint32_t guards = 1U << i % fused::kMaxGuards;
    sum = b.apply(Op::add, sum, b.load(static_cast<Element>(i % 4), other, guards));
  }
  while (b.program().instructions.size() + 3 <= fused::kMaxInstructions) {
    sum = b.apply(Op::multiply_add, b.constant(1.01F), sum, b.constant(0.25F));
  }
  for (int i = 0; i < fused::kMaxOutputs; ++i) b.store(sum, Element::fp32, address);
}

void most_passes(FusedBuilder& b) {
  const int x = b.load(Element::fp32, b.dense());
  int value = x;
  while (b.program().instructions.size() + 2 <= fused::kMaxInstructions) {
    value = b.apply(Op::minimum, x, b.apply(Op::row_max, value));
  }
  b.store(value, Element::fp32, b.dense());
}

}  // namespace

std::vector<NamedCase> typical_cases() {
  std::vector<NamedCase> cases;
  for (const std::string& name : typical_fused_names()) cases.push_back(resized(name, {}));
  return cases;
}

std::vector<NamedCase> layout_cases() {
  return {
      written("every_op", {{{}, {3}, {7}}}, every_op),
      written("special_values", {{{}, {12}, {12}}}, special_values),
      written("one_point", {}, mask_in_place),
      written("mask_in_place", {{{}, {}, {4099}}}, mask_in_place),
      written("row_in_a_block", {{{}, {3}, {2048}}}, softmax),
      written("streamed_rows", {{{}, {5}, {4099}}}, softmax),
      written("split_row", {{{}, {1}, {25001}}}, softmax),
      written("thread_for_each_row", {{{}, {130}, {40}}}, softmax_across_rows),
      written("sums_in_one_band", {{{2}, {3}, {21}}}, sums_alone),
      wide(written("sums_in_bands", {{{2}, {600}, {35}}}, sums_alone)),
      written("sums_with_reduction", {{{2}, {19}, {1029}}}, sums_with_reduction),
      written("sums_of_split_rows", {{{1}, {2}, {16389}}}, sums_with_reduction),
  };
}

std::vector<NamedCase> largest_cases() {
  return {
      wide(written("most_operands", {{{}, {}, Sizes(fused::kMaxDimensions, 2)}}, most_operands)),
      written("most_passes", {{{}, {3}, {300}}}, most_passes),
      written("most_kernels", {{{}, {1}, {16500}}}, most_passes),
  };
}

std::vector<NamedCase> resized_cases() {
  std::vector<NamedCase> cases;
  for (const char* name : {"layer_norm", "layer_norm_backward", "channels_last_moments"}) {
    for (const int64_t columns : {1, 3, 8, 64, 250, 768, 1027, 2048, 4096, 8192, 20000, 70000}) {
      cases.push_back(resized(name, {columns < 8192 ? 80000 / (columns + 16) : 9, columns}, 3));
      cases.push_back(resized(name, {2, columns}, 132));
    }
  }
  return cases;
}

std::vector<NamedCase> random_cases(uint32_t first_seed, uint32_t count, int64_t points) {
  std::vector<NamedCase> cases;
  for (uint32_t seed = first_seed; seed < first_seed + count; ++seed) {
    const NamedCase made = {
        "seed_" + std::to_string(seed),
        [=](const Allocate& allocate) { return random_fused_case(seed, points, allocate); },
        {seed % 2 == 0 ? 1 : 132}};
    cases.push_back(seed % 5 == 0 ? wide(made) : made);
  }
  return cases;
}

}  // namespace mezzo::kernels::test
