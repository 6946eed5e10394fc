#include "support/fused_programs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "support/numbers.h"

namespace mezzo::kernels::test {
namespace {

using fused::Affine;
using fused::Element;
using fused::Op;
using fused::Program;
using fused::Store;
using Point = std::array<int64_t, fused::kMaxDimensions>;

constexpr Element kFp32 = Element::fp32;
constexpr Element kBf16 = Element::bf16;
constexpr size_t kMarginBytes = 64;
/// As a number of any type it is huge, so a read of a margin shows.
constexpr uint8_t kUnwritten = 0x7b;

Dtype dtype_of(Element type) {
  if (type == kFp32) return Dtype::fp32;
  return type == kBf16 ? Dtype::bf16 : Dtype::fp16;
}

int64_t bytes_of(Element type) {
  return type == Element::boolean ? 1 : static_cast<int64_t>(size_of(dtype_of(type)));
}

double read(Element type, const uint8_t* source) {
  if (type == Element::boolean) return *source;
  uint32_t bits = 0;
  std::memcpy(&bits, source, bytes_of(type));
  return decode(dtype_of(type), bits);
}

int64_t count_points(const Program& program, size_t first, size_t end) {
  int64_t count = 1;
  for (size_t d = first; d < end; ++d) count *= program.sizes[d];
  return count;
}

Point point_at(const Program& program, int64_t index) {
  Point point{};
  for (size_t d = program.sizes.size(); d-- > 0; index /= program.sizes[d]) {
    point[d] = index % program.sizes[d];
  }
  return point;
}

int64_t value_at(const Affine& affine, const Point& point) {
  return std::inner_product(point.begin(), point.end(), affine.strides.begin(), affine.offset);
}

int64_t last_value(const Program& program, const Affine& affine) {
  return value_at(affine, point_at(program, count_points(program, 0, program.sizes.size()) - 1));
}

bool guards_hold(const Program& program, uint32_t guards, const Point& point) {
  for (size_t index = 0; index < program.guards.size(); ++index) {
    if ((guards >> index & 1) == 0) continue;
    const int64_t position = value_at(program.guards[index].position, point);
    if (position < 0 || position >= program.guards[index].size) return false;
  }
  return true;
}

}  // namespace

FusedBuilder::FusedBuilder(const Sizes& batches, const Sizes& rows, const Sizes& columns,
                           Allocate allocate, uint32_t seed)
    : allocate_(std::move(allocate)), random_(seed) {
  Program& program = case_.program;
  for (const Sizes* group : {&batches, &rows, &columns}) {
    for (const int64_t size : *group) program.sizes.push_back(size);
  }
  program.first_row_dimension = static_cast<int>(batches.size());
  program.first_column_dimension = static_cast<int>(batches.size() + rows.size());
}

Affine FusedBuilder::dense(const std::vector<int>& order) const {
  Affine address;
  int64_t stride = 1;
  for (size_t at = order.size(); at-- > 0; stride *= program().sizes[order[at]]) {
    address.strides[order[at]] = stride;
  }
  return address;
}

Affine FusedBuilder::dense() const {
  std::vector<int> order(program().sizes.size());
  std::iota(order.begin(), order.end(), 0);
  return dense(order);
}

void* FusedBuilder::allocate(Element type, int64_t count) {
  const size_t bytes = count * bytes_of(type) + 2 * kMarginBytes;
  const std::shared_ptr<void> memory =
      allocate_ ? allocate_(bytes) : std::shared_ptr<void>(std::malloc(bytes), std::free);
  std::memset(memory.get(), kUnwritten, bytes);
  case_.buffers.push_back({memory, std::vector<uint8_t>(bytes)});
  return static_cast<uint8_t*>(memory.get()) + kMarginBytes;
}

int FusedBuilder::append(const fused::Instruction& instruction) {
  case_.program.instructions.push_back(instruction);
  return static_cast<int>(program().instructions.size()) - 1;
}

int FusedBuilder::load(Element type, const Affine& address, uint32_t guards) {
  Affine placed = address;
  int64_t last = last_value(program(), address);
  if (guards != 0) {
    int64_t first = 0;
    last = -1;
    for (int64_t index = count_points(program(), 0, program().sizes.size()); index-- > 0;) {
      const Point point = point_at(program(), index);
      if (!guards_hold(program(), guards, point)) continue;
      first = std::min(first, value_at(address, point));
      last = std::max(last, value_at(address, point));
    }
    placed.offset -= first;
    last -= first;
  }
  auto* data = static_cast<uint8_t*>(allocate(type, last + 1));
  for (int64_t at = 0; at <= last; ++at) {
    const double value = static_cast<double>(random_()) * 0x1p-30 - 2;
    const uint32_t bits = type == Element::boolean ? value > -1 : encode(dtype_of(type), value);
    std::memcpy(data + at * bytes_of(type), &bits, bytes_of(type));
  }
  case_.program.inputs.push_back({data, type, placed, guards});
  return append({Op::load, {}, static_cast<int16_t>(program().inputs.size() - 1)});
}

int FusedBuilder::constant(float value) { return append({Op::constant, {}, 0, value}); }

int FusedBuilder::guard(const Affine& position, int64_t size) {
  case_.program.guards.push_back({position, size});
  return static_cast<int>(program().guards.size()) - 1;
}

int FusedBuilder::inside(int guard) {
  return append({Op::inside, {}, static_cast<int16_t>(guard)});
}

int FusedBuilder::apply(Op op, int a, int b, int c) {
  return append({op, {static_cast<int16_t>(a), static_cast<int16_t>(b), static_cast<int16_t>(c)}});
}

void FusedBuilder::store(int value, Element type, const Affine& address, Store store) {
  void* data = allocate(type, last_value(program(), address) + 1);
  case_.program.outputs.push_back({data, type, address, store, static_cast<int16_t>(value)});
}

void FusedBuilder::store_over_input(int value, int input) {
  const fused::Input& source = program().inputs[input];
  case_.program.outputs.push_back({const_cast<void*>(source.data), source.type, source.address,
                                   Store::each, static_cast<int16_t>(value)});
}

FusedCase FusedBuilder::finish() {
  for (FusedBuffer& buffer : case_.buffers) {
    std::memcpy(buffer.initial.data(), buffer.memory.get(), buffer.initial.size());
  }
  return std::move(case_);
}

namespace {

/// Draws only through `below`, one draw a statement, so a seed means one program everywhere.
class RandomProgram {
 public:
  RandomProgram(uint32_t seed, int64_t points, const Allocate& allocate)
      : random_(seed), builder_(make_builder(seed, points, allocate)) {}

  FusedCase make() {
    const bool reduces = below(2) == 0;
    const bool sums_columns = below(3) == 0;
    for (int count = below(3) == 0 ? 1 + below(3) : 0; count > 0; --count) add_guard();
    const bool in_place = !reduces && !sums_columns && below(4) == 0;
    if (in_place) note(builder_.load(float_type(), layout(0, rank(), 0)), true);
    add_load();
    for (int count = below(below(8) == 0 ? 60 : 16); count > 0; --count) add_instruction(reduces);
    if (in_place) builder_.store_over_input(recent_value(), 0);
    for (int count = 1 + below(4); count > 0; --count) add_output(reduces, sums_columns);
    return builder_.finish();
  }

 private:
  int below(int64_t limit) { return static_cast<int>(random_() % limit); }
  const Program& program() const { return builder_.program(); }
  int rank() const { return static_cast<int>(program().sizes.size()); }
  Element float_type() { return static_cast<Element>(below(3)); }
  Element any_type() { return below(8) == 0 ? Element::boolean : float_type(); }

  FusedBuilder make_builder(uint32_t seed, int64_t points, const Allocate& allocate) {
    constexpr int64_t kSizes[] = {1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 64, 100, 128};
    std::array<Sizes, 3> groups;
    for (int count = below(5) == 0 ? below(9) : 2 + below(3); count > 0; --count) {
      const bool fills = count == 1 && below(2) == 0;
      int64_t size = fills ? points - below(points) / 2 : kSizes[below(std::size(kSizes))];
      if (size > points) size = 1 + below(points);
      points /= size;
      Sizes& group = groups[below(5) == 0 ? 0 : 1 + below(2)];
      group.insert(group.begin() + below(static_cast<int64_t>(group.size()) + 1), size);
    }
    return {groups[0], groups[1], groups[2], allocate, seed};
  }

  /// No two points share an address, but for the dimensions outside the range or in `skipped`.
  Affine layout(int first, int end, uint32_t skipped) {
    std::vector<int> order;
    for (int d = first; d < end; ++d) {
      if ((skipped >> d & 1) == 0) order.push_back(d);
    }
    if (below(4) == 0) {
      for (int at = static_cast<int>(order.size()); at > 1; --at) {
        std::swap(order[at - 1], order[below(at)]);
      }
    }
    const bool has_gaps = below(4) == 0;
    Affine address;
    int64_t stride = 1;
    for (size_t at = order.size(); at-- > 0; stride *= program().sizes[order[at]]) {
      if (has_gaps) stride += below(3);
      address.strides[order[at]] = stride;
    }
    address.offset = below(3) == 0 ? below(9) : 0;
    return address;
  }

  uint32_t bits_from(int first, int end) const { return (1U << end) - (1U << first); }

  bool varies_over_columns(const Affine& affine) const {
    return std::any_of(affine.strides.begin() + program().first_column_dimension,
                       affine.strides.end(), [](int64_t stride) { return stride != 0; });
  }

  void add_guard() {
    Affine position;
    for (int count = rank() == 0 ? 0 : 1 + below(3) / 2; count > 0; --count) {
      const int d = below(2) == 0 ? rank() - 1 : below(rank());
      position.strides[d] = below(3) == 0 ? 1 + below(4) : 1;
    }
    const int64_t span = last_value(program(), position) + 1;
    position.offset = 1 - below(span + 1);
    builder_.guard(position, below(span + 1));
  }

  void note(int value, bool varies) {
    varies_.resize(value + 1);
    varies_[value] = varies;
  }

  void add_load() {
    const int rows = program().first_row_dimension;
    const int columns = program().first_column_dimension;
    const uint32_t broadcasts[] = {0,
                                   0,
                                   0,
                                   bits_from(0, columns),
                                   bits_from(rows, columns),
                                   bits_from(columns, rank()),
                                   static_cast<uint32_t>(below(256))};
    Affine address = layout(0, rank(), broadcasts[below(std::size(broadcasts))]);
    if (rank() > 0 && below(10) == 0) address.strides[below(rank())] = 1;  // Overlapping windows.
    const uint32_t guards = below(2) == 0 ? below(1 << program().guards.size()) : 0;
    bool varies = varies_over_columns(address);
    for (size_t index = 0; index < program().guards.size(); ++index) {
      varies |= (guards >> index & 1) != 0 && varies_over_columns(program().guards[index].position);
    }
    if (guards != 0) address.offset -= last_value(program(), address);
    note(builder_.load(any_type(), address, guards), varies);
  }

  int recent_value() {
    const int count = static_cast<int>(varies_.size());
    return count - 1 - below(below(3) == 0 ? count : std::min(count, 3));
  }

  void add_instruction(bool reduces) {
    const int kind = below(20);
    if (kind < 4 && program().inputs.size() < fused::kMaxInputs) return add_load();
    if (kind == 4) return note(builder_.constant(static_cast<float>(below(17) - 8) / 4), false);
    if (kind == 5 && !program().guards.empty()) {
      const int guard = below(static_cast<int64_t>(program().guards.size()));
      return note(builder_.inside(guard), varies_over_columns(program().guards[guard].position));
    }
    constexpr Op kCommon[] = {Op::add, Op::subtract, Op::multiply, Op::round_bf16};
    constexpr int kFirst = static_cast<int>(Op::round_fp16);
    Op op = static_cast<Op>(kFirst + below(static_cast<int>(Op::select) + 1 - kFirst));
    if (kind >= 13) op = kCommon[below(std::size(kCommon))];
    if (kind == 6 || kind == 7) op = below(3) == 0 ? Op::row_max : Op::row_sum;
    const bool is_reduction = op == Op::row_sum || op == Op::row_max;
    if (is_reduction && !reduces) return;
    std::array<int, 3> operands{};
    bool varies = false;
    for (int at = 0; at < fused::operand_count(op); ++at) {
      operands[at] = recent_value();
      varies |= varies_[operands[at]];
    }
    // NaN would spread, and hide the other values.
    if ((op == Op::square_root || op == Op::log || op == Op::log1p) && below(8) != 0) {
      note(operands[0] = builder_.apply(Op::absolute, operands[0]), varies);
    }
    note(builder_.apply(op, operands[0], operands[1], operands[2]), varies && !is_reduction);
  }

  void add_output(bool reduces, bool sums_columns) {
    const int rows = program().first_row_dimension;
    const int columns = program().first_column_dimension;
    const int value = recent_value();
    const Element type = below(2) == 0 ? kFp32 : any_type();
    if (sums_columns && below(2) == 0) {
      builder_.store(value, type, layout(0, rank(), bits_from(rows, columns)), Store::column_sum);
    } else if ((reduces || sums_columns) && !varies_[value] && below(4) != 0) {
      builder_.store(value, type, layout(0, columns, 0), Store::row);
    } else {
      builder_.store(value, type, layout(0, rank(), 0));
    }
  }

  std::mt19937 random_;
  FusedBuilder builder_;
  std::vector<bool> varies_;  ///< Over the columns, for each value.
};

/// Lets the typical programs read as formulas.
struct Term {
  FusedBuilder* builder;
  int value;

  Term then(Op op) const { return {builder, builder->apply(op, value)}; }
  Term with(Op op, Term b) const { return {builder, builder->apply(op, value, b.value)}; }
  Term number(float constant) const { return {builder, builder->constant(constant)}; }
  Term operator+(Term b) const { return with(Op::add, b); }
  Term operator-(Term b) const { return with(Op::subtract, b); }
  Term operator*(Term b) const { return with(Op::multiply, b); }
  Term operator/(Term b) const { return with(Op::divide, b); }
  Term operator+(float b) const { return *this + number(b); }
  Term operator*(float b) const { return *this * number(b); }
  Term choose(Term yes, Term no) const {
    return {builder, builder->apply(Op::select, value, yes.value, no.value)};
  }
  Term mean() const {
    const Program& program = builder->program();
    const int64_t columns =
        count_points(program, program.first_column_dimension, program.sizes.size());
    return then(Op::row_sum) * (1 / static_cast<float>(columns));
  }
  Term inverse_root() const { return number(1) / (*this + 1e-5F).then(Op::square_root); }
  void store(Element type, const Affine& address, Store kind = Store::each) const {
    builder->store(value, type, address, kind);
  }
};

Term load(FusedBuilder& b, Element type, const Affine& address, uint32_t guards = 0) {
  return {&b, b.load(type, address, guards)};
}

void norm_forward(FusedBuilder& b, bool centers) {
  Term x = load(b, kFp32, b.dense()) + load(b, kBf16, b.dense());
  x.store(kFp32, b.dense());
  if (centers) {
    const Term mean = x.mean();
    mean.store(kFp32, b.dense({0}), Store::row);
    x = x - mean;
  }
  const Term scale = (x * x).mean().inverse_root();
  scale.store(kFp32, b.dense({0}), Store::row);
  Term y = x * scale * load(b, kFp32, b.dense({1}));
  if (centers) y = y + load(b, kFp32, b.dense({1}));
  y.store(kBf16, b.dense());
}

void norm_backward(FusedBuilder& b, bool centers) {
  const Term gradient = load(b, kBf16, b.dense());
  const Term scale = load(b, kFp32, b.dense({0}));
  Term x = load(b, kFp32, b.dense());
  if (centers) x = x - load(b, kFp32, b.dense({0}));
  x = x * scale;
  const Term weighted = gradient * load(b, kFp32, b.dense({1}));
  Term result = weighted - x * (weighted * x).mean();
  if (centers) result = result - weighted.mean();
  result = result * scale + load(b, kFp32, b.dense());
  result.store(kFp32, b.dense());
  result.store(kBf16, b.dense());
  (gradient * x).store(kFp32, b.dense({1}), Store::column_sum);
  if (centers) gradient.store(kFp32, b.dense({1}), Store::column_sum);
}

void gelu(FusedBuilder& b, bool backward) {
  const Term x = load(b, kBf16, b.dense());
  const Term share = ((x * 0.70710678F).then(Op::erf) + 1) * 0.5F;
  if (!backward) return (x * share).store(kBf16, b.dense());
  const Term density = (x * x * -0.5F).then(Op::exp) * 0.39894228F;
  (load(b, kBf16, b.dense()) * (share + x * density)).store(kBf16, b.dense());
}

void gated_silu(FusedBuilder& b, bool backward) {
  const Term x = load(b, kBf16, b.dense());
  const Term up = load(b, kBf16, b.dense());
  const Term share = x.then(Op::sigmoid);
  const Term silu = (x * share).then(Op::round_bf16);
  if (!backward) return (silu * up).store(kBf16, b.dense());
  const Term gradient = load(b, kBf16, b.dense());
  (gradient * silu).store(kBf16, b.dense());
  const Term slope = share * (x * (x.number(1) - share) + 1);
  ((gradient * up).then(Op::round_bf16) * slope).store(kBf16, b.dense());
}

void rotary(FusedBuilder& b) {
  const int64_t half = b.program().sizes[3] / 2;
  const int lower = b.guard({0, {0, 0, 0, 1}}, half);
  const int upper = b.guard({-half, {0, 0, 0, 1}}, half);
  const Term ahead = load(b, kBf16, {half, b.dense().strides}, 1U << lower);
  const Term behind = load(b, kBf16, {-half, b.dense().strides}, 1U << upper);
  const Term turned = Term{&b, b.inside(lower)}.choose(ahead.then(Op::negate), behind);
  const Term straight = load(b, kBf16, b.dense()) * load(b, kFp32, b.dense({1, 3}));
  (straight + turned * load(b, kFp32, b.dense({1, 3}))).store(kBf16, b.dense());
}

/// Three gradients of [batch, head, time, feature] become one of [batch, time, 3 * head, feature].
void concatenation(FusedBuilder& b) {
  const Sizes sizes = b.program().sizes;
  const int64_t heads = sizes[2] / 3;
  const int64_t head = sizes[1] * sizes[3];
  Term result{};
  for (int part = 0; part < 3; ++part) {
    const int guard = b.guard({-part * heads, {0, 0, 1, 0}}, heads);
    const Term x =
        load(b, kBf16, {-part * heads * head, {heads * head, sizes[3], head, 1}}, 1U << guard);
    result = part == 0 ? x : Term{&b, b.inside(guard)}.choose(x, result);
  }
  result.store(kBf16, b.dense());
}

void masked_softmax(FusedBuilder& b) {
  const Term scores = load(b, kBf16, b.dense()) * 0.125F;
  const Term x =
      load(b, Element::boolean, b.dense({1, 2})).choose(scores, scores.number(-INFINITY));
  const Term power = (x - x.then(Op::row_max)).then(Op::exp);
  (power / power.then(Op::row_sum)).store(kBf16, b.dense());
}

void moments(FusedBuilder& b, const Affine& address, bool over_rows) {
  const Term x = load(b, kBf16, b.dense());
  for (const Term term : {x, x * x}) {
    if (over_rows) {
      term.store(kFp32, address, Store::column_sum);
    } else {
      term.then(Op::row_sum).store(kFp32, address, Store::row);
    }
  }
}

void normalize(FusedBuilder& b, const Affine& statistics, const Affine& channels) {
  const Term scale = load(b, kFp32, statistics).then(Op::absolute).inverse_root();
  const Term x = (load(b, kBf16, b.dense()) - load(b, kFp32, statistics)) * scale;
  const Term y = x * load(b, kFp32, channels) + load(b, kFp32, channels);
  y.then(Op::round_bf16).with(Op::maximum, y.number(0)).store(kBf16, b.dense());
}

void batch_norm_in_one(FusedBuilder& b) {
  const Term x = load(b, kBf16, b.dense({1, 0, 2}));
  const Term centered = x - x.mean();
  const Term scale = (centered * centered).mean().inverse_root() * load(b, kFp32, b.dense({0}));
  (centered * scale + load(b, kFp32, b.dense({0}))).store(kBf16, b.dense({1, 0, 2}));
}

void copy(FusedBuilder& b, Element from, const Affine& source, Element to) {
  load(b, from, source).store(to, b.dense());
}

struct Typical {
  const char* name;
  Sizes sizes;
  int first_row_dimension;
  int first_column_dimension;
  void (*write)(FusedBuilder&);
};

std::vector<Typical> typical_programs() {
  using B = FusedBuilder&;
  return {
      {"lower", {40003}, 0, 0, [](B b) { copy(b, kFp32, b.dense(), kBf16); }},
      {"upcast", {40003}, 0, 0, [](B b) { copy(b, kBf16, b.dense(), kFp32); }},
      {"rms_norm", {70, 512}, 0, 1, [](B b) { norm_forward(b, false); }},
      {"layer_norm", {37, 200}, 0, 1, [](B b) { norm_forward(b, true); }},
      {"rms_norm_backward", {70, 512}, 0, 1, [](B b) { norm_backward(b, false); }},
      {"layer_norm_backward", {150, 72}, 0, 1, [](B b) { norm_backward(b, true); }},
      {"gelu", {9, 1000}, 0, 0, [](B b) { gelu(b, false); }},
      {"gelu_backward", {9, 1000}, 0, 0, [](B b) { gelu(b, true); }},
      {"gated_silu", {9, 1000}, 0, 0, [](B b) { gated_silu(b, false); }},
      {"gated_silu_backward", {9, 1000}, 0, 0, [](B b) { gated_silu(b, true); }},
      {"rotary", {2, 19, 3, 64}, 0, 0, rotary},
      {"concatenation", {2, 19, 6, 32}, 0, 0, concatenation},
      {"masked_softmax", {3, 21, 100}, 0, 2, masked_softmax},
      {"channels_last_moments", {600, 64}, 0, 1, [](B b) { moments(b, b.dense({1}), true); }},
      {"channels_last_batch_norm",
       {200, 72},
       0,
       0,
       [](B b) { normalize(b, b.dense({1}), b.dense({1})); }},
      {"channels_last_group_moments",
       {2, 150, 8, 4},
       1,
       2,
       [](B b) { moments(b, b.dense({0, 2, 3}), true); }},
      {"channels_last_group_norm",
       {2, 150, 8, 4},
       0,
       0,
       [](B b) { normalize(b, b.dense({0, 2}), b.dense({2, 3})); }},
      {"nchw_moments", {6, 5, 49}, 0, 2, [](B b) { moments(b, b.dense({0, 1}), false); }},
      {"nchw_batch_norm", {5, 6, 49}, 0, 0, [](B b) { normalize(b, b.dense({1}), b.dense({1})); }},
      {"nchw_batch_norm_in_one", {6, 5, 196}, 0, 1, batch_norm_in_one},
      {"to_channels_last",
       {2, 100, 40},
       0,
       0,
       [](B b) { copy(b, kFp32, b.dense({0, 2, 1}), kBf16); }},
      {"weight_to_channels_last",
       {10, 9, 48},
       0,
       0,
       [](B b) { copy(b, kFp32, b.dense({0, 2, 1}), kBf16); }},
      {"weight_from_channels_last",
       {10, 48, 9},
       0,
       0,
       [](B b) { copy(b, kBf16, b.dense({0, 2, 1}), kFp32); }},
      {"long_sums", {2, 50001}, 0, 1, [](B b) { moments(b, b.dense({0}), false); }},
  };
}

/// Where a right result lies. Both ends are NaN if it must be NaN.
struct Range {
  double low = 0;
  double high = 0;
  bool unknown = false;  ///< Rounding errors decide so much that anything is right.

  bool is_nan() const { return std::isnan(low); }
  bool holds(double value) const { return low <= value && value <= high; }
  double magnitude() const { return std::max(std::abs(low), std::abs(high)); }
};

constexpr Range kUnknown = {-kInf, kInf, true};
constexpr double kUnit = 0x1p-23;
constexpr double kFunctionUnits = 5;
constexpr double kSumUnits = 16;

Range exactly(double value) { return {value, value}; }

Range hull(const Range& a, const Range& b) {
  if (a.unknown || b.unknown || a.is_nan() != b.is_nan()) return kUnknown;
  return {std::min(a.low, b.low), std::max(a.high, b.high)};
}

Range rounded(const Range& a, Dtype dtype = Dtype::fp32) {
  if (dtype == Dtype::fp32)
    return {static_cast<float>(a.low), static_cast<float>(a.high), a.unknown};
  return {round_to(dtype, a.low), round_to(dtype, a.high), a.unknown};
}

Range widened(const Range& a, double units) {
  const auto slack = [&](double end) {
    return std::isfinite(end) ? units * (std::abs(end) * kUnit + 0x1p-149) : 0;
  };
  return rounded({a.low - slack(a.low), a.high + slack(a.high), a.unknown});
}

Range truth(bool can_hold, bool can_fail) { return {can_fail ? 0.0 : 1.0, can_hold ? 1.0 : 0.0}; }

Range is_not_zero(const Range& a) { return truth(a.low != 0 || a.high != 0, a.holds(0)); }

/// For functions that are monotonic in each operand.
Range corners(const Range& a, const Range& b, double (*function)(double, double)) {
  return hull(hull(exactly(function(a.low, b.low)), exactly(function(a.low, b.high))),
              hull(exactly(function(a.high, b.low)), exactly(function(a.high, b.high))));
}

Range sum_of(const Range& a, const Range& b) {
  return corners(a, b, [](double x, double y) { return x + y; });
}

Range product_of(const Range& a, const Range& b) {
  const auto hides_nan = [](const Range& x, const Range& y) {
    return x.low < 0 && x.high > 0 && std::isinf(y.magnitude());
  };
  if (hides_nan(a, b) || hides_nan(b, a)) return kUnknown;
  return corners(a, b, [](double x, double y) { return x * y; });
}

Range larger_of(const Range& a, const Range& b) {
  if (a.unknown || b.unknown) return kUnknown;
  return corners(a, b, [](double x, double y) { return x > y || std::isnan(x) ? x : y; });
}

Range negated(const Range& a) { return {-a.high, -a.low, a.unknown}; }

Range rising(const Range& a, double (*function)(double)) {
  return widened(hull(exactly(function(a.low)), exactly(function(a.high))), kFunctionUnits);
}

Range wave(const Range& a, double (*function)(double)) {
  if (a.low == a.high || a.is_nan()) return rising(a, function);
  if (std::isinf(a.magnitude())) return kUnknown;
  const double width = a.high - a.low;
  return widened({function(a.low) - width, function(a.low) + width}, kFunctionUnits);
}

Range evaluate(Op op, const Range& a, const Range& b, const Range& c) {
  if (op == Op::select && !a.unknown) {
    const Range condition = is_not_zero(a);
    if (condition.low != condition.high) return hull(b, c);
    return condition.low != 0 ? b : c;
  }
  if (a.unknown || b.unknown || c.unknown) return kUnknown;
  const bool can_equal = a.low <= b.high && b.low <= a.high;
  const bool must_equal = a.low == b.high && b.low == a.high;
  switch (op) {
    case Op::round_fp16:
      return rounded(a, Dtype::fp16);
    case Op::round_bf16:
      return rounded(a, Dtype::bf16);
    case Op::negate:
      return negated(a);
    case Op::absolute:
      return {a.holds(0) ? 0 : std::min(std::abs(a.low), std::abs(a.high)), a.magnitude()};
    case Op::square_root:
      return rounded(hull(exactly(std::sqrt(a.low)), exactly(std::sqrt(a.high))));
    case Op::exp:
      return rising(a, [](double x) { return std::exp(x); });
    case Op::expm1:
      return rising(a, [](double x) { return std::expm1(x); });
    case Op::log:
      return rising(a, [](double x) { return std::log(x); });
    case Op::log1p:
      return rising(a, [](double x) { return std::log1p(x); });
    case Op::sin:
      return wave(a, [](double x) { return std::sin(x); });
    case Op::cos:
      return wave(a, [](double x) { return std::cos(x); });
    case Op::tanh:
      return rising(a, [](double x) { return std::tanh(x); });
    case Op::sigmoid: {
      // LibTorch gives 0 where exp(-x) overflows.
      const Range result = rising(a, [](double x) { return 1 / (1 + std::exp(-x)); });
      return a.low < -88.7 ? hull(result, exactly(0)) : result;
    }
    case Op::erf:
      return rising(a, [](double x) { return std::erf(x); });
    case Op::add:
      return rounded(sum_of(a, b));
    case Op::subtract:
      return rounded(sum_of(a, negated(b)));
    case Op::multiply:
      return rounded(product_of(a, b));
    case Op::divide:
      // The sign of a zero is not followed, since maximum and the sums may give either.
      if (b.holds(0)) return kUnknown;
      return rounded(corners(a, b, [](double x, double y) { return x / y; }));
    case Op::maximum:
      return larger_of(a, b);
    case Op::minimum:
      return negated(larger_of(negated(a), negated(b)));
    case Op::less:
      return truth(a.low < b.high, !(a.high < b.low));
    case Op::less_equal:
      return truth(a.low <= b.high, !(a.high <= b.low));
    case Op::equal:
      return truth(can_equal, !must_equal);
    case Op::not_equal:
      return truth(!must_equal, can_equal);
    case Op::multiply_add: {
      const Range product = product_of(a, b);
      return rounded(hull(sum_of(product, c), sum_of(rounded(product), c)));
    }
    default:
      throw std::logic_error("not a pointwise op");
  }
}

/// Allows for any order of summing whose error grows slowly.
struct Sum {
  Range total;
  double magnitudes = 0;

  void add(const Range& term) {
    total = term.unknown || total.unknown ? kUnknown : sum_of(total, term);
    if (std::isfinite(term.magnitude())) magnitudes += term.magnitude();
  }

  Range result() const {
    if (magnitudes > 1e38) return kUnknown;
    const double slack = kSumUnits * kUnit * magnitudes;
    return rounded({total.low - slack, total.high + slack, total.unknown});
  }
};

class Reference {
 public:
  explicit Reference(const FusedCase& ran) : ran_(ran), program_(ran.program) {
    for (const FusedBuffer& buffer : ran.buffers) expected_.push_back(buffer.initial);
  }

  std::string check() {
    const size_t first_row = program_.first_row_dimension;
    const size_t first_column = program_.first_column_dimension;
    const int64_t rows = count_points(program_, first_row, first_column);
    const int64_t columns = count_points(program_, first_column, program_.sizes.size());
    points_.resize(columns);
    values_.assign(program_.instructions.size(), std::vector<Range>(columns));
    std::vector<std::vector<Sum>> sums;
    for (int64_t row = 0; row < count_points(program_, 0, first_column); ++row) {
      for (int64_t at = 0; at < columns; ++at) points_[at] = point_at(program_, row * columns + at);
      for (size_t value = 0; value < values_.size(); ++value) compute(value);
      if (row % rows == 0) sums.assign(program_.outputs.size(), std::vector<Sum>(columns));
      for (size_t index = 0; index < program_.outputs.size(); ++index) {
        const fused::Output& output = program_.outputs[index];
        for (int64_t at = 0; at < (output.store == Store::row ? 1 : columns); ++at) {
          Range value = values_[output.value][at];
          if (output.store == Store::column_sum) {
            sums[index][at].add(value);
            if (row % rows != rows - 1) continue;
            value = sums[index][at].result();
          }
          std::string fault = compare(index, points_[at], value);
          if (!fault.empty()) return fault;
        }
      }
    }
    for (size_t index = 0; index < expected_.size(); ++index) {
      const std::vector<uint8_t>& bytes = expected_[index];
      if (std::memcmp(bytes.data(), ran_.buffers[index].memory.get(), bytes.size()) != 0) {
        return "a stray write to buffer " + std::to_string(index);
      }
    }
    return "";
  }

 private:
  /// The buffer that holds `data`, and the offset in it.
  std::pair<size_t, int64_t> locate(const void* data) const {
    for (size_t index = 0; index < ran_.buffers.size(); ++index) {
      const uintptr_t offset = reinterpret_cast<uintptr_t>(data) -
                               reinterpret_cast<uintptr_t>(ran_.buffers[index].memory.get());
      if (offset < expected_[index].size()) return {index, offset};
    }
    throw std::logic_error("a pointer outside the buffers");
  }

  Range load(const fused::Input& input, const Point& point) const {
    if (!guards_hold(program_, input.guards, point)) return exactly(0);
    const auto [buffer, offset] = locate(input.data);
    const int64_t at = offset + value_at(input.address, point) * bytes_of(input.type);
    return exactly(read(input.type, &ran_.buffers[buffer].initial.at(at)));
  }

  void compute(size_t value) {
    const fused::Instruction& instruction = program_.instructions[value];
    const Op op = instruction.op;
    std::vector<Range>& results = values_[value];
    if (op == Op::row_sum || op == Op::row_max) {
      Sum sum;
      Range largest = exactly(-kInf);
      for (const Range& term : values_[instruction.operands[0]]) {
        sum.add(term);
        largest = larger_of(largest, term);
      }
      return std::fill(results.begin(), results.end(), op == Op::row_sum ? sum.result() : largest);
    }
    for (size_t at = 0; at < results.size(); ++at) {
      const auto operand = [&](int which) {
        return which < operand_count(op) ? values_[instruction.operands[which]][at] : Range{};
      };
      if (op == Op::load) {
        results[at] = load(program_.inputs[instruction.index], points_[at]);
      } else if (op == Op::constant) {
        results[at] = exactly(instruction.constant);
      } else if (op == Op::inside) {
        results[at] = exactly(guards_hold(program_, 1U << instruction.index, points_[at]) ? 1 : 0);
      } else {
        results[at] = evaluate(op, operand(0), operand(1), operand(2));
      }
    }
  }

  std::string compare(size_t index, const Point& point, const Range& value) {
    const fused::Output& output = program_.outputs[index];
    const int64_t bytes = bytes_of(output.type);
    const int64_t skipped = value_at(output.address, point) * bytes;
    const uint8_t* stored = static_cast<const uint8_t*>(output.data) + skipped;
    const auto [buffer, offset] = locate(output.data);
    std::memcpy(&expected_[buffer].at(offset + skipped), stored, bytes);
    const double found = read(output.type, stored);
    const Range right = output.type == Element::boolean ? is_not_zero(value)
                                                        : rounded(value, dtype_of(output.type));
    if (value.unknown || right.holds(found) || (right.is_nan() && std::isnan(found))) return "";
    std::ostringstream fault;
    fault.precision(9);
    fault << "output " << index << " at";
    for (size_t d = 0; d < program_.sizes.size(); ++d) {
      fault << ' ' << point[d] << '/' << program_.sizes[d];
    }
    fault << " is " << found << ", outside [" << right.low << ", " << right.high << ']';
    return fault.str();
  }

  const FusedCase& ran_;
  const Program& program_;
  std::vector<std::vector<uint8_t>> expected_;  ///< The initial bytes, with the checked stores.
  std::vector<Point> points_;                   ///< Of the current row.
  std::vector<std::vector<Range>> values_;
};

}  // namespace

FusedCase random_fused_case(uint32_t seed, int64_t points, const Allocate& allocate) {
  return RandomProgram(seed, points, allocate).make();
}

std::vector<std::string> typical_fused_names() {
  std::vector<std::string> names;
  for (const Typical& typical : typical_programs()) names.emplace_back(typical.name);
  return names;
}

FusedCase typical_fused_case(const std::string& name, const Allocate& allocate,
                             const Sizes& sizes) {
  for (const Typical& typical : typical_programs()) {
    if (name != typical.name) continue;
    const Sizes& all = sizes.empty() ? typical.sizes : sizes;
    const auto rows = all.begin() + typical.first_row_dimension;
    const auto columns = all.begin() + typical.first_column_dimension;
    FusedBuilder builder({all.begin(), rows}, {rows, columns}, {columns, all.end()}, allocate);
    typical.write(builder);
    return builder.finish();
  }
  throw std::invalid_argument("no typical program is named " + name);
}

std::string check_fused_case(const FusedCase& ran) { return Reference(ran).check(); }

}  // namespace mezzo::kernels::test
