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

template <typename Team, typename Input>
MEZZO_KERNEL_INLINE RowStatistics statistics_of(Team team, const Input* input, float per_column,
                                                const Norm& norm) {
  float mean = 0;
  if (norm.centers) {
    mean = per_column * team.sum([&](auto lanes, int64_t at) { return lanes.load(input + at); });
  }
  // A second pass, since the squares of the values themselves would drown a small variance.
  const TwoSums sums = team.sums([&](auto lanes, int64_t at, auto& deviation, auto& square) {
    deviation = subtract(lanes.load(input + at), lanes.all(mean));
    square = multiply(deviation, deviation);
  });
  const float mean_error = norm.centers ? sums.first * per_column : 0;
  const float variance = sums.second * per_column - mean_error * mean_error;
  const float scale = 1 / sqrtf((variance < 0 ? 0 : variance) + norm.epsilon);
  return {mean, scale, -mean_error * scale};
}

template <typename Lanes, typename Input>
MEZZO_KERNEL_INLINE auto load_normalized(Lanes lanes, const Input* input,
                                         const RowStatistics& statistics) {
  return multiply_add(subtract(lanes.load(input), lanes.all(statistics.mean)),
                      lanes.all(statistics.scale), lanes.all(statistics.offset));
}

template <typename Lanes, typename Values>
MEZZO_KERNEL_INLINE Values weighted(Lanes lanes, Values values, const Norm& norm, int64_t at) {
  return norm.weight != nullptr ? multiply(values, lanes.load(norm.weight + at)) : values;
}

template <typename Team, typename Input, typename Output>
MEZZO_KERNEL_INLINE void apply_to_row(Team team, const Normalize<Input, Output>& op, int64_t row) {
  const Input* input = op.input.row(row);
  Output* out = op.out.row(row);
  const float per_column = 1 / static_cast<float>(op.input.columns);
  const RowStatistics statistics = statistics_of(team, input, per_column, op.norm);
  team.each([&](auto lanes, int64_t at) {
    auto values = weighted(lanes, load_normalized(lanes, input + at, statistics), op.norm, at);
    if (op.norm.bias != nullptr) values = add(values, lanes.load(op.norm.bias + at));
    lanes.store(values, out + at);
  });
}

template <typename Team, typename Input, typename Gradient>
MEZZO_KERNEL_INLINE void apply_to_row(Team team, const NormInputGradient<Input, Gradient>& op,
                                      int64_t row) {
  const Input* input = op.input.row(row);
  const float per_column = 1 / static_cast<float>(op.input.columns);
  const RowStatistics statistics = statistics_of(team, input, per_column, op.norm);
  if (op.statistics != nullptr) team.once([&] { op.statistics[row] = statistics; });
  if (op.out.data == nullptr) return;

  // Normalizing undoes any shift or stretch of the row, so the gradient loses those two parts.
  const Gradient* gradient = op.gradient.row(row);
  const TwoSums sums = team.sums([&](auto lanes, int64_t at, auto& seed, auto& product) {
    seed = weighted(lanes, lanes.load(gradient + at), op.norm, at);
    product = multiply(seed, load_normalized(lanes, input + at, statistics));
  });
  const float shift = op.norm.centers ? sums.first * per_column : 0;
  const float stretch = sums.second * per_column;
  Input* out = op.out.row(row);
  team.each([&](auto lanes, int64_t at) {
    const auto seed = weighted(lanes, lanes.load(gradient + at), op.norm, at);
    const auto undone = multiply_add(load_normalized(lanes, input + at, statistics),
                                     lanes.all(stretch), lanes.all(shift));
    lanes.store(multiply(subtract(seed, undone), lanes.all(statistics.scale)), out + at);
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

template <typename Lanes, typename Element, typename Values>
MEZZO_KERNEL_INLINE void add_row(Lanes lanes, const ColumnSums<Element>& op, int64_t row,
                                 int64_t at, Values& first, Values& /*second*/) {
  first = add(first, lanes.load(op.input.row(row) + at));
}

template <typename Lanes, typename Input, typename Gradient, typename Values>
MEZZO_KERNEL_INLINE void add_row(Lanes lanes, const NormParameterGradients<Input, Gradient>& op,
                                 int64_t row, int64_t at, Values& first, Values& second) {
  const auto gradient = lanes.load(op.gradient.row(row) + at);
  const auto normalized = load_normalized(lanes, op.input.row(row) + at, op.statistics[row]);
  first = multiply_add(gradient, normalized, first);
  second = add(second, gradient);
}
