// How a CPU thread walks a matrix. It has no guard: it is included after the formulas, and after a
// `Span` of columns that has each(), sum(), sums() and largest().

/// One thread, as the team of ops/row_formulas-inl.h.
struct RowTeam : Span {
  template <typename Sums, typename Measure>
  MEZZO_KERNEL_INLINE Sums merge_pieces(Sums none, const Measure& measure) const {
    Sums sums = none;
    for (int64_t at = begin; at < end; at += cpu::kPieceColumns) {
      const Sums piece = measure(Span{at, std::min(at + cpu::kPieceColumns, end)});
      sums = at == begin ? piece : merge(sums, piece);
    }
    return sums;
  }

  template <typename Action>
  MEZZO_KERNEL_INLINE void once(const Action& action) const {
    action();
  }
};

// Flattened, since a lambda that is left as a call passes its vectors through memory.
struct RowLoops {
  template <typename Op>
  __attribute__((flatten)) static void for_each_row(Op op, int64_t begin, int64_t end) {
    const RowTeam team = {{0, op.input.columns}};
    for (int64_t row = begin; row < end; ++row) apply_to_row(team, op, row);
  }
};
