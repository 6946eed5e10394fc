#include "cpu/fused_long_rows.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "cpu/fused_plan.h"
#include "cpu/fused_simplify.h"
#include "cpu/fused_walker.h"
#include "cpu/tiles.h"

namespace mezzo::kernels::fused {
namespace {

/// With this many rows, every thread can have its own, which stay in its cache between passes.
constexpr int64_t kManyRows = 32;

struct Reduction {
  int16_t value;
  Op op;
  int pass;
  std::vector<float> pieces;  ///< For each row, the result of each piece.
  std::vector<float> rows;
};

class Passes {
 public:
  Passes(const Program& program, const Tiling& tiling) : program_(program), tiling_(tiling) {
    for (int d = program.first_column_dimension - 1; d >= 0; --d) {
      row_number_.strides[d] = rows_;
      rows_ *= program.sizes[d];
    }
    std::vector<int> first_pass(program.instructions.size());
    for (size_t value = 0; value < first_pass.size(); ++value) {
      const Instruction& instruction = program.instructions[value];
      int& pass = first_pass[value];
      for (int which = 0; which < operand_count(instruction.op); ++which) {
        pass = std::max(pass, first_pass[instruction.operands[which]]);
      }
      if (!is_reduction(instruction.op)) continue;
      reductions_.push_back({static_cast<int16_t>(value), instruction.op, pass,
                             std::vector<float>(rows_ * tiling.pieces), std::vector<float>(rows_)});
      last_ = std::max(last_, ++pass);
    }
  }

  int64_t rows() const { return rows_; }
  int last() const { return last_; }

  Program program_of(int pass) {
    Program result = program_;
    if (pass < last_) result.outputs.clear();
    Affine first_piece = row_number_;
    for (int64_t& stride : first_piece.strides) stride *= tiling_.pieces;
    for (Reduction& reduction : reductions_) {
      if (reduction.pass < pass) {
        result.instructions[reduction.value] = {
            Op::load, {}, static_cast<int16_t>(result.inputs.size())};
        result.inputs.push_back({reduction.rows.data(), Element::fp32, row_number_});
      } else if (reduction.pass == pass) {
        result.outputs.push_back(
            {reduction.pieces.data(), Element::fp32, first_piece, Store::row, reduction.value});
      }
    }
    simplify(result);
    return result;
  }

  void join_pieces(int pass, int64_t first_row, int64_t count) {
    for (Reduction& reduction : reductions_) {
      if (reduction.pass != pass) continue;
      for (int64_t row = first_row; row < first_row + count; ++row) {
        const float* pieces = &reduction.pieces[row * tiling_.pieces];
        double result = pieces[0];
        for (int64_t at = 1; at < tiling_.pieces; ++at) {
          if (reduction.op == Op::row_sum) {
            result += pieces[at];
          } else if (pieces[at] > result || std::isnan(pieces[at])) {
            result = pieces[at];
          }
        }
        reduction.rows[row] = static_cast<float>(result);
      }
    }
  }

  void join_pieces(int pass, const Region& tile) {
    int64_t row = 0;
    for (int d = 0; d < kMaxDimensions; ++d) row += row_number_.strides[d] * tile.origin[d];
    join_pieces(pass, row, tile.extent[tiling_.row_dimension]);
  }

 private:
  const Program& program_;
  const Tiling& tiling_;
  Affine row_number_;
  int64_t rows_ = 1;
  int last_ = 0;
  std::vector<Reduction> reductions_;
};

void run_pass_by_pass(const Loops& loops, Passes& passes, const Tiling& tiling,
                      const ParallelFor& parallel_for) {
  for (int pass = 0; pass < passes.last(); ++pass) {
    const Program program = passes.program_of(pass);
    run_plan(Plan(program, tiling, loops), parallel_for);
    passes.join_pieces(pass, 0, passes.rows());
  }
  run_with(loops, passes.program_of(passes.last()), parallel_for);
}

void run_row_by_row(const Loops& loops, Passes& passes, const Tiling& tiling,
                    const ParallelFor& parallel_for) {
  std::deque<Program> programs;
  std::deque<Plan> plans;
  for (int pass = 0; pass <= passes.last(); ++pass) {
    plans.emplace_back(programs.emplace_back(passes.program_of(pass)), tiling, loops);
  }
  const auto run_rows = [&](int64_t begin, int64_t end) {
    std::vector<Walker> walkers(plans.begin(), plans.end());
    for (int64_t row_tile = begin; row_tile < end; ++row_tile) {
      for (int pass = 0; pass <= passes.last(); ++pass) {
        walkers[pass].run_tasks(row_tile * tiling.pieces, (row_tile + 1) * tiling.pieces);
        passes.join_pieces(pass, walkers[pass].tile());
      }
    }
  };
  cpu::share_tasks(tiling.row_tiles, count_points(programs[0]), parallel_for, run_rows);
}

}  // namespace

void run_long_rows(const Loops& loops, const Program& program, const Tiling& tiling,
                   const ParallelFor& parallel_for) {
  Passes passes(program, tiling);
  if (tiling.row_tiles >= kManyRows && !has_store(program, Store::column_sum)) {
    run_row_by_row(loops, passes, tiling, parallel_for);
  } else {
    run_pass_by_pass(loops, passes, tiling, parallel_for);
  }
}

}  // namespace mezzo::kernels::fused
