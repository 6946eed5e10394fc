#include "cuda/fused/plan.h"

#include <algorithm>

#include "cuda/fused/passes.h"
#include "cuda/fused/space.h"

namespace mezzo::kernels::fused::gpu {
namespace {

constexpr int kAccessBytes = 16;
constexpr int kLargestTeam = kThreadsThatFit;
/// The registers that a thread spends on the elements that it keeps, or has on their way.
constexpr int kKeptFloats = 96;
constexpr int kLoadedFloats = 64;
/// Less work than this in a block is not worth the traffic of its partial results.
constexpr int kLeastBandRows = 16;
constexpr int kLeastSplitTurns = 2;

int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

/// Of the least power of two that is at least `count`, or of `limit` if that is less.
uint8_t shift_for(int64_t count, int limit) {
  uint8_t shift = 0;
  while ((int64_t{1} << shift) < std::min<int64_t>(count, limit)) ++shift;
  return shift;
}

class Planner {
 public:
  Planner(Plan& plan, const Limits& limits)
      : plan_(plan),
        structure_(plan.structure),
        figures_(plan.figures),
        limits_(limits),
        passes_(find_passes(plan.structure)) {}

  void run() {
    choose_width();
    count_points();
    if (passes_.reductions > 0) {
      lay_out_reductions();
    } else if (passes_.column_sums > 0) {
      lay_out_column_sums();
    } else {
      lay_out_elements();
    }
    choose_bands();
    size_grids();
  }

 private:
  bool other_strides_are_multiples(const OperandFigures& operand, int count) const {
    return std::all_of(operand.strides.begin(), operand.strides.begin() + structure_.dimensions - 1,
                       [&](int64_t stride) { return (stride & (count - 1)) == 0; });
  }

  bool is_whole(int number, int width) const {
    const Operand& operand = structure_.operands[number];
    const OperandFigures& figures = figures_.operands[number];
    const bool is_guard = number >= kFirstGuard;
    if (!operand.is_used) return false;
    if (is_guard && (width == 1 || (operand.varies & structure_.lane_bit()) == 0)) return true;
    if (width == 1 || (operand.unit & structure_.lane_bit()) == 0) return false;
    if (is_guard) {
      return other_strides_are_multiples(figures, width) && figures.low % width == 0 &&
             (figures.high % width == 0 || figures.high > figures.extent);
    }
    for (int guard = 0; operand.guards >> guard != 0; ++guard) {
      if ((operand.guards >> guard & 1) && !is_whole(kFirstGuard + guard, width)) return false;
    }
    const int bytes = std::min(width * bytes_of(operand.type), kAccessBytes);
    return figures.address % bytes == 0 &&
           other_strides_are_multiples(figures, bytes / bytes_of(operand.type));
  }

  /// The widest chunk that serves most of the traffic. The rest goes lane by lane.
  void choose_width() {
    std::array<double, kFirstGuard> traffic{};
    double total = 0;
    double total_in_16_bits = 0;
    double along_rows = 0;
    const unsigned inner_row = structure_.row_bits() & (1U << structure_.first_column >> 1);
    for (int i = 0; i < kFirstGuard; ++i) {
      const Operand& operand = structure_.operands[i];
      if ((operand.varies & structure_.lane_bit()) == 0) continue;
      traffic[i] = traffic_of(plan_, i);
      total += traffic[i];
      if (bytes_of(operand.type) == 2) total_in_16_bits += traffic[i];
      if (operand.unit & inner_row) along_rows += traffic[i];
    }
    rows_are_adjacent_ = along_rows > total / 2 && figures_.sizes[structure_.first_column - 1] >= 8;

    const int64_t inner = total > 0 ? figures_.sizes[structure_.dimensions - 1] : 1;
    int width = total_in_16_bits > total / 8 ? 8 : 4;
    for (; width > 1; width /= 2) {
      if (width > inner) continue;
      double served = 0;
      for (int i = 0; i < kFirstGuard; ++i) {
        if (traffic[i] > 0 && is_whole(i, width)) served += traffic[i];
      }
      if (served > 0.6 * total) break;
    }
    structure_.width = static_cast<uint8_t>(width);
    structure_.is_ragged = inner % width != 0;
    for (int i = 0; i < kMaxOperands; ++i) structure_.operands[i].is_whole = is_whole(i, width);
  }

  void count_points() {
    for (int d = 0; d < structure_.dimensions; ++d) {
      const int64_t size = figures_.sizes[d];
      if (d < structure_.first_row) {
        figures_.batches *= size;
      } else if (d < structure_.first_column) {
        figures_.rows *= size;
      } else {
        figures_.chunks *= d + 1 < structure_.dimensions ? size : divide_up(size, structure_.width);
      }
    }
    int64_t greatest =
        std::max({figures_.batches, figures_.rows, figures_.chunks * structure_.width});
    for (const OperandFigures& each : figures_.operands) greatest = std::max(greatest, each.extent);
    structure_.is_wide = greatest >= limits_.narrow_indices;
  }

  /// As many as fit in `floats` registers, if each element takes `values` of them.
  uint8_t slots_for(int floats, int values, int most) const {
    return std::clamp(floats / (structure_.width * std::max(values, 1)), 1, most);
  }

  uint8_t slots_in_a_loop(int loads) const {
    return slots_for(kLoadedFloats, loads, structure_.width > 1 ? 4 : 8);
  }

  int64_t blocks_to_fill() const {
    // Blocks that loop over rows must all fit at once, or the last few would run alone.
    const bool is_heavy =
        passes_.column_sums > 0 && (passes_.reductions > 0 || passes_.loads_of_rows > 1);
    const int threads = is_heavy ? kThreadsThatFit : 2 * kThreadsThatFit;
    return int64_t{limits_.multiprocessors} * threads / structure_.threads();
  }

  bool suits_a_thread_for_each_row() const {
    return rows_are_adjacent_ && figures_.rows >= kUsualThreads / 2;
  }

  void split_into(int64_t chunks) {
    figures_.split_chunks = chunks;
    figures_.splits = divide_up(figures_.chunks, chunks);
  }

  void lay_out_elements() {
    const bool has_rows = structure_.first_column > 0;
    structure_.team_shift = shift_for(has_rows ? figures_.chunks : kUsualThreads, kUsualThreads);
    if (suits_a_thread_for_each_row()) structure_.team_shift = 0;
    structure_.slots = slots_for(kLoadedFloats / 2, passes_.loads, structure_.width > 1 ? 2 : 4);
    split_into(int64_t{structure_.team()} * structure_.slots);
  }

  void lay_out_column_sums() {
    structure_.walk = Walk::down;
    structure_.slots = slots_in_a_loop(passes_.loads_of_rows);
    // A warp reads adjacent chunks. Where rows are few, the threads go to more columns.
    const int teams = 1 << shift_for(divide_up(figures_.rows, structure_.slots), kUsualThreads);
    const int team = std::max(rows_are_adjacent_ ? 1 : kWarp, kUsualThreads / teams);
    structure_.team_shift = shift_for(figures_.chunks, team);
    split_into(structure_.team());
  }

  void lay_out_reductions() {
    const bool sums_columns = passes_.column_sums > 0;
    if (suits_a_thread_for_each_row() && !sums_columns) return stream_rows(1);

    const int values = std::max(passes_.kept, passes_.loads) + passes_.column_sums;
    int most = slots_for(kKeptFloats, values, structure_.width == 8 ? 4 : 8);
    if (most > 4) most &= ~1;
    if (!sums_columns && figures_.chunks > int64_t{most} * kLargestTeam) {
      return stream_rows(kUsualThreads);
    }
    structure_.team_shift = std::max(shift_for(figures_.chunks, kWarp),
                                     shift_for(divide_up(figures_.chunks, most), kLargestTeam));
    int64_t slots = std::min<int64_t>(divide_up(figures_.chunks, structure_.team()), most);
    if (slots > 4) slots += slots % 2;  // Fewer classes of row length mean fewer kernels.
    structure_.slots = static_cast<uint8_t>(slots);
    split_into(slots * structure_.team());
    structure_.is_staged = figures_.splits > 1;
  }

  void stream_rows(int team) {
    structure_.walk = Walk::stream;
    structure_.team_shift = shift_for(team, team);
    structure_.slots = slots_in_a_loop(passes_.loads);
    const int64_t turn = int64_t{team} * structure_.slots;
    const int64_t turns = divide_up(figures_.chunks, turn);
    const int64_t wanted = blocks_to_fill() / divide_up(figures_.rows, structure_.teams());
    const int64_t splits = std::max<int64_t>(std::min(wanted, turns / kLeastSplitTurns), 1);
    split_into(divide_up(turns, splits) * turn);
    structure_.is_staged = figures_.splits > 1;
  }

  void choose_bands() {
    const int at_once = structure_.rows_at_once();
    figures_.bands = divide_up(figures_.rows, at_once);
    if (passes_.column_sums == 0) return;
    // A few turns of the loop take less time than a second launch.
    const int64_t most =
        figures_.bands <= 4 ? 1 : divide_up(figures_.rows, std::max(at_once, kLeastBandRows));
    figures_.bands =
        std::clamp<int64_t>(blocks_to_fill() / (figures_.batches * figures_.splits), 1, most);
  }

  void size_grids() {
    const int64_t row_blocks = figures_.batches * figures_.bands;
    plan_.kernels = structure_.is_staged ? passes_.last + 1 : 1;
    std::fill_n(plan_.blocks.begin(), plan_.kernels, row_blocks * figures_.splits);
    if (structure_.is_staged) {
      if (passes_.storing < passes_.last) plan_.blocks[passes_.last] = row_blocks;
      figures_.row_scratch =
          passes_.reductions * figures_.batches * figures_.rows * figures_.splits;
    }
    if (passes_.column_sums == 0) return;
    int64_t& finishing_blocks = plan_.blocks[plan_.kernels++];
    if (figures_.bands == 1) return;
    const int64_t columns = figures_.chunks * structure_.width;
    figures_.column_scratch = passes_.column_sums * row_blocks * columns;
    // At least 8 columns, which are one sector, and about 4 bands for each thread.
    const int sharers = 1 << shift_for(divide_up(figures_.bands, 4), structure_.threads() / 8);
    figures_.finish_shift = shift_for(structure_.threads() / sharers, structure_.threads());
    finishing_blocks = figures_.batches * divide_up(columns, 1 << figures_.finish_shift);
  }

  Plan& plan_;
  Structure& structure_;
  Figures& figures_;
  const Limits& limits_;
  const Passes passes_;
  /// Neighbours in memory are in adjacent rows, so threads must be too.
  bool rows_are_adjacent_ = false;
};

}  // namespace

Plan make_plan(const Program& program, const Limits& limits) {
  Plan plan;
  describe_space(program, plan);
  Planner(plan, limits).run();
  return plan;
}

}  // namespace mezzo::kernels::fused::gpu
