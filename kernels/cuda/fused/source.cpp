// In the source, `vN` is the value of step N, `inN` is its load, `k` is a slot and `l` is a lane.
#include "cuda/fused/source.h"

#include <array>
#include <bitset>
#include <vector>

#include "cuda/fused/arguments.h"
#include "cuda/fused/expressions.h"
#include "cuda/fused/passes.h"
#include "cuda/fused/prelude.h"
#include "cuda/fused/text.h"

namespace mezzo::kernels::fused::gpu {
namespace {

using Steps = std::bitset<kMaxInstructions>;
using Numbers = std::vector<int>;

void open_kernel(const Structure& structure, int index, Text& out) {
  out.open("extern \"C\" __global__ void __launch_bounds__($, $) $(const Arguments a)",
           {structure.threads(), kThreadsThatFit / structure.threads(), kernel_name(index)});
}

Numbers column_sums_of(const Structure& structure) {
  Numbers sums;
  for (int i = kFirstOutput; i < kFirstGuard; ++i) {
    if (structure.operands[i].store == Store::column_sum) sums.push_back(i);
  }
  return sums;
}

/// Where a band's part of the sum at `place` among the column sums starts in scratch.
std::string band_start(const Structure& structure, int place) {
  return fill("((u64($) * a.batches + batch) * a.bands.size + band) * a.chunks * $",
              {place, structure.width});
}

/// Writes the kernel that runs the passes from `first` to `last`.
class KernelWriter {
 public:
  KernelWriter(const Structure& structure, const Passes& passes, int first, int last, Text& out)
      : structure_(structure),
        passes_(passes),
        first_(first),
        last_(last),
        goes_down_(structure.walk == Walk::down),
        keeps_row_(structure.walk == Walk::across && !structure.is_staged),
        out_(out) {
    if (first <= passes.storing && passes.storing <= last) sums_ = column_sums_of(structure);
  }

  void write() {
    open_kernel(structure_, first_, out_);
    write_place_of_block();
    if (structure_.team() > kWarp && passes_.reductions > 0) {
      // Successive rows take turns, which saves a barrier between them.
      out_.line("__shared__ float warps[2][$][$];",
                {passes_.reductions, structure_.threads() / kWarp});
      out_.line("int turn = 0;");
    }
    for (const int sum : sums_) {
      out_.line("float sum$[$][$] = {};", {sum, column_slots(), structure_.width});
    }
    if (goes_down_) write_loads_common_to_rows();
    open_rows();
    for (int pass = first_; pass <= last_; ++pass) write_pass(pass);
    out_.close();
    if (!sums_.empty()) write_column_sums();
    out_.close();
  }

 private:
  const Step& step(int i) const { return structure_.steps[i]; }
  const Operand& operand(int number) const { return structure_.operands[number]; }
  bool in_slots(int i) const { return is_in_slots(structure_, passes_.values[i]); }
  int column_slots() const { return goes_down_ ? 1 : structure_.slots; }
  const char* merge_of(int i) const { return step(i).op == Op::row_sum ? "Sum" : "Max"; }

  bool is_common_to_rows(int i) const {
    return goes_down_ && (passes_.values[i].varies & structure_.row_bits()) == 0;
  }

  bool differs_by_lane(int i) const {
    return (passes_.values[i].varies & structure_.lane_bit()) != 0;
  }

  bool is_kept(int i) const {
    return keeps_row_ && passes_.values[i].last_use > passes_.values[i].first_use;
  }

  int place_of_reduction(int i) const {
    int place = 0;
    for (int j = 0; j < i; ++j) place += is_reduction(step(j).op) ? 1 : 0;
    return place;
  }

  /// Where the splits of this row have their parts of a reduction.
  std::string parts_of(int i) const {
    return fill("(a.row_scratch + ((u64($) * a.batches + batch) * a.rows + row) * a.splits.size)",
                {place_of_reduction(i)});
  }

  std::string value(int i) const {
    if (!in_slots(i)) return fill("v$", {i});
    if (step(i).op != Op::load) return fill(is_kept(i) ? "v$[k][l]" : "v$", {i});
    const char* lane = differs_by_lane(i) ? "[l][0]" : "[0][0]";
    if (operand(step(i).from[0]).is_whole) lane = "[l]";
    return fill("in$[$]$", {i, is_common_to_rows(i) ? "0" : "k", lane});
  }

  std::string expression(int i) const {
    const Step& found = step(i);
    if (found.op == Op::constant) return fill("a.constant$", {i});
    if (found.op == Op::inside) {
      return guard_holds(structure_, found.from[0], in_slots(i)) + " ? 1.f : 0.f";
    }
    std::array<std::string, 3> operands;
    for (int j = 0; j < operand_count(found.op); ++j) operands[j] = value(found.from[j]);
    return formula(found.op, operands);
  }

  void write_place_of_block() {
    const bool only_stores_rows = first_ > passes_.storing;
    const bool is_split = passes_.reductions == 0 || (structure_.is_staged && !only_stores_rows);
    out_.line("const u32 member = threadIdx.x % $, team = threadIdx.x / $;",
              {structure_.team(), structure_.team()});
    out_.line("Index block = blockIdx.x;");
    if (structure_.first_column == 0) {
      out_.line("const Index split = block, band = 0, batch = 0;");
    } else {
      out_.line("const Index split = $;", {is_split ? "take(block, a.splits)" : "0"});
      out_.line(structure_.first_row > 0 ? "const Index band = take(block, a.bands), batch = block;"
                                         : "const Index band = block, batch = 0;");
    }
    write_coordinates(structure_, 0, structure_.first_row, "batch", out_);
    out_.line("const Index start = split * a.split_chunks;");
  }

  // Threads past the last row go on with the rest, since shuffles and barriers need them all.
  void open_rows() {
    const int at_once = structure_.rows_at_once();
    if (passes_.column_sums > 0) {
      out_.open("for (Index top = band * $; top < a.rows; top += a.bands.size * $)",
                {at_once, at_once});
    } else {
      out_.open("");
      out_.line("const Index top = band * $;", {at_once});
    }
    if (!goes_down_) write_row("top + team");
    if (structure_.team() > kWarp && passes_.reductions > 0) out_.line("turn ^= 1;");
  }

  void write_row(const std::string& row) {
    out_.line("const Index row = $;", {row});
    out_.line("const bool has_row = row < a.rows;");
    write_coordinates(structure_, structure_.first_row, structure_.first_column, "row", out_);
  }

  void open_slots(bool is_in_rows) {
    out_.open_unrolled("k", is_in_rows ? structure_.slots : column_slots());
    if (goes_down_ && is_in_rows) write_row(fill("top + k * $ + team", {structure_.teams()}));
    out_.line(
        "const Index chunk = $ + k * $ + member;",
        {structure_.walk == Walk::stream ? "at" : "start", goes_down_ ? 0 : structure_.team()});
    write_coordinates(structure_, structure_.first_column, structure_.dimensions, "chunk", out_);
    std::string lanes = std::to_string(structure_.width);
    if (structure_.is_ragged) {
      const std::string left = fill("a.inner_size - p$", {structure_.dimensions - 1});
      lanes = fill("($ < $ ? int($) : $)", {left, lanes, left, lanes});
    }
    out_.line("const int lanes = $chunk < a.chunks ? $ : 0;",
              {is_in_rows ? "has_row && " : "", lanes});
  }

  void write_loads(const Numbers& loads, bool is_in_rows) {
    if (loads.empty()) return;
    const int slots = is_in_rows ? structure_.slots : 1;
    for (const int i : loads) {
      const Operand& input = operand(step(i).from[0]);
      if (input.is_whole) {
        out_.line("$ in$[$] = {};", {chunk_type(input, structure_.width), i, slots});
      } else {
        out_.line("$ in$[$][$] = {};",
                  {chunk_type(input, 1), i, slots, differs_by_lane(i) ? structure_.width : 1});
      }
      done_.set(i);
    }
    open_slots(is_in_rows);
    for (const int i : loads) {
      const int input = step(i).from[0];
      if (operand(input).is_whole) {
        out_.line("if ($) in$[k].load(a.data$, $$);",
                  {guarded("lanes > 0", structure_, input, false), i, input,
                   index_of(structure_, input, false), structure_.is_ragged ? ", lanes" : ""});
        continue;
      }
      out_.open_unrolled("l", differs_by_lane(i) ? structure_.width : 1);
      out_.line("if ($) in$[k][l].load(a.data$, $);",
                {guarded("l < lanes", structure_, input, true), i, input,
                 index_of(structure_, input, true)});
      out_.close();
    }
    out_.close();
  }

  void write_loads_common_to_rows() {
    Numbers loads;
    for (int i = 0; i < structure_.step_count; ++i) {
      if (step(i).op == Op::load && in_slots(i) && is_common_to_rows(i)) loads.push_back(i);
    }
    write_loads(loads, false);
  }

  /// The steps that `wanted` needs and that are not at hand, in order.
  Numbers missing(Steps wanted) const {
    for (int i = structure_.step_count - 1; i >= 0; --i) {
      if (!wanted[i] || done_[i] || is_reduction(step(i).op)) continue;
      for (int j = 0; j < operand_count(step(i).op); ++j) wanted.set(step(i).from[j]);
    }
    Numbers steps;
    for (int i = 0; i < structure_.step_count; ++i) {
      if (wanted[i] && !done_[i]) steps.push_back(i);
    }
    return steps;
  }

  void write_pass(int pass) {
    Steps wanted;
    Numbers reductions;
    for (int i = 0; i < structure_.step_count; ++i) {
      if (!is_reduction(step(i).op) || passes_.values[i].ready != pass + 1) continue;
      reductions.push_back(i);
      wanted.set(step(i).from[0]);
    }
    Numbers outputs;
    Numbers row_outputs;
    for (int i = kFirstOutput; i < kFirstGuard && operand(i).is_used; ++i) {
      const bool is_by_row = is_stored_by_row(structure_, passes_, operand(i));
      const int storing = keeps_row_ ? passes_.values[operand(i).value].ready : passes_.storing;
      if (pass != (is_by_row ? passes_.last : storing)) continue;
      (is_by_row ? row_outputs : outputs).push_back(i);
      wanted.set(operand(i).value);
    }
    // A kept row asks memory for all of itself at once, so that it waits only once.
    for (int i = 0; keeps_row_ && i < structure_.step_count; ++i) {
      const bool is_of_row = (passes_.values[i].varies & structure_.row_bits()) != 0;
      if (step(i).op == Op::load && is_of_row) wanted.set(i);
    }

    const Numbers steps = missing(wanted);
    write_row_values(steps);
    if (!reductions.empty() || !outputs.empty()) write_elements(steps, reductions, outputs);
    merge_in_team(reductions);
    for (const int i : reductions) {
      if (!structure_.is_staged) break;
      out_.line("if (has_row && member == 0) $[split] = v$;", {parts_of(i), i});
    }
    for (const int i : row_outputs) {
      out_.line("if (has_row && member == 0 && split == 0) $::store(a.data$, $, &v$);",
                {chunk_type(operand(i), 1), i, index_of(structure_, i, false), operand(i).value});
    }
  }

  void write_row_values(const Numbers& steps) {
    Numbers of_earlier_kernels;
    for (const int i : steps) {
      if (!is_reduction(step(i).op)) continue;
      of_earlier_kernels.push_back(i);
      out_.line("float v$ = $::none();", {i, merge_of(i)});
      out_.open("for (Index i = member; has_row && i < a.splits.size; i += $)",
                {structure_.team()});
      out_.line("v$ = $::of(v$, $[i]);", {i, merge_of(i), i, parts_of(i)});
      out_.close();
    }
    merge_in_team(of_earlier_kernels);

    for (const int i : steps) {
      if (in_slots(i) || done_[i]) continue;
      done_.set(i);
      if (step(i).op != Op::load) {
        out_.line("const float v$ = $;", {i, expression(i)});
        continue;
      }
      const int input = step(i).from[0];
      out_.line("$ in$ = {};", {chunk_type(operand(input), 1), i});
      out_.line("if ($) in$.load(a.data$, $);",
                {guarded(goes_down_ ? "true" : "has_row", structure_, input, false), i, input,
                 index_of(structure_, input, false)});
      out_.line("const float v$ = in$[0];", {i, i});
    }
  }

  void write_elements(const Numbers& steps, const Numbers& reductions, const Numbers& outputs) {
    const Steps done_before = done_;
    const bool streams = structure_.walk == Walk::stream;
    for (const int i : reductions) out_.line("float v$ = $::none();", {i, merge_of(i)});
    if (streams) {
      out_.open("for (Index at = start; at - start < a.split_chunks && at < a.chunks; at += $)",
                {structure_.team() * structure_.slots});
    }
    // Adding up each turn apart keeps the rounding of a long sum small.
    for (const int i : reductions) out_.line("float part$ = $::none();", {i, merge_of(i)});

    Numbers loads;
    Numbers computed;
    for (const int i : steps) {
      if (in_slots(i)) (step(i).op == Op::load ? loads : computed).push_back(i);
    }
    // Every load comes before every store, which is what lets an output replace an input.
    write_loads(loads, true);
    write_slots(computed, reductions, outputs);

    for (const int i : reductions) out_.line("v$ = $::of(v$, part$);", {i, merge_of(i), i, i});
    if (streams) out_.close();
    if (!keeps_row_) done_ = done_before;
  }

  void write_slots(const Numbers& computed, const Numbers& reductions, const Numbers& outputs) {
    for (const int i : computed) {
      if (is_kept(i)) out_.line("float v$[$][$] = {};", {i, structure_.slots, structure_.width});
      done_.set(i);
    }
    open_slots(true);
    out_.open("if (lanes > 0)");
    for (const int i : outputs) {
      if (operand(i).store != Store::column_sum) out_.line("float out$[$];", {i, structure_.width});
    }
    out_.open_unrolled("l", structure_.width);
    for (const int i : computed) {
      out_.line("$$ = $;", {is_kept(i) ? "" : "const float ", value(i), expression(i)});
    }
    for (const int i : reductions) {
      out_.line("$part$ = $::of(part$, $);", {structure_.is_ragged ? "if (l < lanes) " : "", i,
                                              merge_of(i), i, value(step(i).from[0])});
    }
    for (const int i : outputs) {
      if (operand(i).store == Store::column_sum) {
        out_.line("sum$[$][l] += $;", {i, goes_down_ ? "0" : "k", value(operand(i).value)});
      } else {
        out_.line("out$[l] = $;", {i, value(operand(i).value)});
      }
    }
    out_.close();
    for (const int i : outputs) {
      if (operand(i).store == Store::column_sum) continue;
      write_chunk_store(structure_, i, fill("out$", {i}), out_);
    }
    out_.close(2);
  }

  /// Gives every thread of a team the same result, in an order that never changes.
  void merge_in_team(const Numbers& reductions) {
    const int team = structure_.team();
    for (const int i : reductions) {
      out_.line("v$ = merge_in_warp<$, 1, $>(v$);", {i, merge_of(i), team, i});
      done_.set(i);
    }
    if (team <= kWarp || reductions.empty()) return;
    for (const int i : reductions) {
      out_.line("if (threadIdx.x % 32 == 0) warps[turn][$][threadIdx.x / 32] = v$;",
                {place_of_reduction(i), i});
    }
    out_.line("__syncthreads();");
    for (const int i : reductions) {
      out_.line("v$ = merge_warps<$, $>(warps[turn][$]);",
                {i, merge_of(i), team, place_of_reduction(i)});
    }
  }

  void write_column_sums() {
    const int width = structure_.width;
    const bool has_teams = structure_.teams() > 1;
    if (has_teams) out_.line("__shared__ float teams[$];", {structure_.threads() * width});
    open_slots(false);
    int place = 0;
    for (const int sum : sums_) {
      if (has_teams) {
        out_.line("add_teams<$, $, $>(sum$[k], teams);",
                  {structure_.team(), structure_.threads(), width, sum});
      }
      out_.open("if (team == 0 && lanes > 0 && a.bands.size == 1)");
      write_chunk_store(structure_, sum, fill("sum$[k]", {sum}), out_);
      out_.close();
      out_.open("else if (team == 0 && lanes > 0)");
      out_.line("Chunk<Fp32, $>::store((char*)a.column_scratch, $ + chunk * $, sum$[k]);",
                {width, band_start(structure_, place++), width, sum});
      out_.close();
    }
    out_.close();
  }

  const Structure& structure_;
  const Passes& passes_;
  const int first_;
  const int last_;
  const bool goes_down_;
  /// Values stay in registers from one pass to the next. Otherwise each pass computes its own.
  const bool keeps_row_;
  Text& out_;
  Numbers sums_;
  Steps done_;
};

/// Adds up the bands' column sums. Several threads share the bands of a column.
void write_finishing_kernel(const Structure& structure, int index, Text& out) {
  const Numbers sums = column_sums_of(structure);
  const int count = static_cast<int>(sums.size());
  const int threads = structure.threads();
  open_kernel(structure, index, out);
  out.line("__shared__ float parts[$][$];", {count, threads});
  out.line("const u32 across = 1u << a.finish_shift, sharers = $ >> a.finish_shift;", {threads});
  out.line("const u32 tiles = (a.chunks * $ + across - 1) >> a.finish_shift;", {structure.width});
  out.line("const Index batch = blockIdx.x / tiles;");
  out.line("const Index column = Index(blockIdx.x % tiles) * across + (threadIdx.x & across - 1);");
  out.line("const Index chunk = column / $, l = column % $;", {structure.width, structure.width});
  write_coordinates(structure, 0, structure.first_row, "batch", out);
  write_coordinates(structure, structure.first_column, structure.dimensions, "chunk", out);
  out.line("float sums[$] = {};", {count});
  out.open("if (chunk < a.chunks)");
  out.line("#pragma unroll 4");
  out.open("for (u32 band = threadIdx.x >> a.finish_shift; band < a.bands.size; band += sharers)");
  for (int place = 0; place < count; ++place) {
    out.line("sums[$] += a.column_scratch[$ + column];", {place, band_start(structure, place)});
  }
  out.close(2);
  out.open_unrolled("i", count);
  out.line("parts[i][threadIdx.x] = sums[i];");
  out.close();
  out.line("__syncthreads();");
  out.line("if (threadIdx.x >= across || chunk >= a.chunks) return;");
  if (structure.is_ragged) {
    out.line("if (p$ + l >= a.inner_size) return;", {structure.dimensions - 1});
  }
  out.open("for (u32 other = threadIdx.x + across; other < $; other += across)", {threads});
  out.open_unrolled("i", count);
  out.line("sums[i] += parts[i][other];");
  out.close(2);
  for (int place = 0; place < count; ++place) {
    const int sum = sums[place];
    out.line("$::store(a.data$, $, sums + $);",
             {chunk_type(structure.operands[sum], 1), sum, index_of(structure, sum, true), place});
  }
  out.close();
}

}  // namespace

std::string generate_source(const Structure& structure) {
  const Passes passes = find_passes(structure);
  Text out;
  out.line("typedef $ Index;", {structure.is_wide ? "u64" : "u32"});
  out.line("$", {declare_arguments(structure)});
  const int kernels = structure.is_staged ? passes.last + 1 : 1;
  for (int i = 0; i < kernels; ++i) {
    KernelWriter(structure, passes, i, structure.is_staged ? i : passes.last, out).write();
  }
  if (passes.column_sums > 0) write_finishing_kernel(structure, kernels, out);
  return std::string(kPrelude) + out.str();
}

std::string kernel_name(int index) { return fill("mezzo_fused_$", {index}); }

}  // namespace mezzo::kernels::fused::gpu
