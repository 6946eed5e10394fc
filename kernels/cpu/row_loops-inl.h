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

  template <typename Op>
  __attribute__((flatten)) static void sum_tile(Op op, cpu::Tile tile, float* first_sums,
                                                float* second_sums) {
    const Span columns = {tile.first_column, tile.end_column};
    columns.each([&](auto lanes, int64_t at) {
      lanes.store(lanes.all(0), first_sums + at);
      if (second_sums != nullptr) lanes.store(lanes.all(0), second_sums + at);
    });
    const auto add_rows = [&](int64_t first_row, auto count) {
      columns.each([&](auto lanes, int64_t at) {
        auto first = lanes.all(0);
        auto second = lanes.all(0);
        for (int64_t i = 0; i < count; ++i) add_row(lanes, op, first_row + i, at, first, second);
        lanes.store(add(first, lanes.load(first_sums + at)), first_sums + at);
        if (second_sums == nullptr) return;
        lanes.store(add(second, lanes.load(second_sums + at)), second_sums + at);
      });
    };
    int64_t row = tile.first_row;
    for (; row + cpu::kRowsTogether <= tile.end_row; row += cpu::kRowsTogether) {
      add_rows(row, std::integral_constant<int64_t, cpu::kRowsTogether>());
    }
    if (row < tile.end_row) add_rows(row, tile.end_row - row);
  }
};
