// What each operation on a matrix does, written once for every backend. It is included as
// formulas-inl.h is.
//
// A `team` is whatever works on one row: a CPU thread, a warp or a block. All of its threads run
// the formula and get the same results from it, and they share out the columns in these calls:
//   each(visit)                  calls `visit(lanes, at)` for all columns;
//   sum(term)                    adds up `term(lanes, at)`;
//   sums(terms)                  adds up both results of `terms(lanes, at, first, second)`;
//   merge_pieces(none, measure)  merges `measure(piece)` over pieces that are cheap to read twice;
//   once(action)                 has one thread call `action()`.
// A piece has width(), sum(), sums(), and largest(term), which is at least -FLT_MAX and may pass
// over NaN.

template <typename Piece, typename Logit>
MEZZO_KERNEL_INLINE SoftmaxSums softmax_sums(Piece piece, const Logit* logits,
                                             const Labels& labels) {
  SoftmaxSums sums = {};
  sums.largest = piece.largest([&](auto lanes, int64_t at) { return lanes.load(logits + at); });
  sums.exponentials = piece.sum([&](auto lanes, int64_t at) {
    // The next piece arrives during the arithmetic, since its own first pass has next to none.
    lanes.prefetch(logits + at, piece.width());
    return exp_of_negatives(subtract(lanes.load(logits + at), lanes.all(sums.largest)));
  });
  if (labels.smoothing == 0) return sums;
  const TwoSums smoothed = piece.sums([&](auto lanes, int64_t at, auto& gap, auto& weight) {
    weight = labels.class_weights != nullptr ? lanes.load(labels.class_weights + at) : lanes.all(1);
    gap = multiply(weight, subtract(lanes.all(sums.largest), lanes.load(logits + at)));
  });
  return {sums.largest, sums.exponentials, smoothed.first, smoothed.second};
}

template <typename Team, typename Logit>
MEZZO_KERNEL_INLINE void apply_to_row(Team team, const CrossEntropy<Logit>& op, int64_t row) {
  const Labels& labels = op.labels;
  const int64_t target = labels.targets[row];
  float loss = target == labels.ignore_index ? 0 : NAN;
  float weight = 0;
  SoftmaxScale scale = {};
  if (has_loss(labels, target)) {
    const Logit* logits = op.input.row(row);
    const SoftmaxSums sums = team.merge_pieces(
        no_logits(), [&](auto piece) { return softmax_sums(piece, logits, labels); });
    scale = {sums.largest, logf(sums.exponentials)};
    weight = weight_of(labels, target);
    loss = weight * (scale.largest - widen(logits[target]) + scale.log_sum);
    if (labels.smoothing != 0) {
      const float share = labels.smoothing / static_cast<float>(labels.classes);
      loss = (1 - labels.smoothing) * loss + share * (sums.gaps + sums.weights * scale.log_sum);
    }
  }
  team.once([&] {
    op.out.losses[row] = loss;
    op.out.weights[row] = weight;
    op.out.scales[row] = scale;
  });
}

template <typename Team, typename Logit, typename Gradient>
MEZZO_KERNEL_INLINE void apply_to_row(Team team, const CrossEntropyGradient<Logit, Gradient>& op,
                                      int64_t row) {
  const Labels& labels = op.labels;
  const int64_t target = labels.targets[row];
  Gradient* out = op.out.row(row);
  if (!has_loss(labels, target)) {
    const float value = target == labels.ignore_index ? 0 : NAN;
    team.each([&](auto lanes, int64_t at) { lanes.store(lanes.all(value), out + at); });
    return;
  }
  // The gradient is p * total - on_each * w, less on_target at the target.
  const float factor = op.seeds.factors[row];
  const float* weights = smoothing_weights(labels);
  const auto classes = static_cast<float>(labels.classes);
  const float on_target = factor * (1 - labels.smoothing) * weight_of(labels, target);
  const float on_each = factor * (labels.smoothing / classes);
  const float total = on_target + on_each * (weights != nullptr ? *labels.weight_sum : classes);

  const Logit* logits = op.input.row(row);
  const SoftmaxScale scale = op.seeds.scales[row];
  const int64_t target_column = target - op.seeds.first_class;
  team.each([&](auto lanes, int64_t at) {
    // In a range of columns the next row is far away, where the hardware would not look.
    lanes.prefetch(logits + at, op.input.stride);
    const auto shifted = subtract(lanes.load(logits + at), lanes.all(scale.largest));
    const auto probability = exp_of_negatives(subtract(shifted, lanes.all(scale.log_sum)));
    auto pull = lanes.all(-on_each);
    if (weights != nullptr) pull = multiply(pull, lanes.load(weights + op.seeds.first_class + at));
    pull = lanes.add_to_lane(pull, target_column - at, -on_target);
    lanes.store(multiply_add(probability, lanes.all(total), pull), out + at);
  });
}

template <typename Team, typename High, typename LoadWeights>
MEZZO_KERNEL_INLINE void multiply_by_row(Team team, const FewRowProduct<High>& op, int64_t row,
                                         const LoadWeights& load_weights) {
  const float bias = op.bias != nullptr ? op.bias[row] : 0;
  const auto store = [&](int64_t index, float sum) {
    team.once([&] { op.out[index * op.input.rows + row] = sum + bias; });
  };
  int64_t index = 0;
  for (; index + 2 <= op.factors.rows; index += 2) {
    const TwoSums sums = team.sums([&](auto lanes, int64_t at, auto& first, auto& second) {
      const auto weights = load_weights(lanes, at);
      first = multiply(weights, lanes.load(op.factors.row(index) + at));
      second = multiply(weights, lanes.load(op.factors.row(index + 1) + at));
    });
    store(index, sums.first);
    store(index + 1, sums.second);
  }
  if (index == op.factors.rows) return;
  store(index, team.sum([&](auto lanes, int64_t at) {
    return multiply(load_weights(lanes, at), lanes.load(op.factors.row(index) + at));
  }));
}

template <typename Team, typename High>
MEZZO_KERNEL_INLINE void apply_to_row(Team team, const FewRowProduct<High>& op, int64_t row) {
  // One stream of reads does not keep memory busy.
  constexpr int64_t kAhead = 2048;
  const High* highs = op.input.row(row);
  if (op.lows.data == nullptr) {
    return multiply_by_row(team, op, row, [&](auto lanes, int64_t at) {
      lanes.prefetch(highs + at, kAhead);
      return lanes.load(highs + at);
    });
  }
  const int16_t* lows = op.lows.row(row);
  multiply_by_row(team, op, row, [&](auto lanes, int64_t at) {
    lanes.prefetch(highs + at, kAhead);
    lanes.prefetch(lows + at, kAhead);
    return lanes.load(highs + at, lows + at);
  });
}
