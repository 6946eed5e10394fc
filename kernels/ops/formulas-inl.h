// What each operation does to the elements that start at `at`, written once for every backend.
//
// Highway needs its own copy for each instruction set, so this file has no guard. It is included
// after ops/operations.h, inside a namespace that supplies the arithmetic. `lanes` says how many
// elements move together, and converts them to and from fp32.

template <typename Lanes, typename Source, typename Target>
MEZZO_KERNEL_INLINE void apply(Lanes lanes, const Cast<Source, Target>& /*op*/,
                               const CopyItem& item, int64_t at) {
  lanes.store(lanes.load(static_cast<const Source*>(item.source) + at),
              static_cast<Target*>(item.target) + at);
}

template <typename Lanes, typename Source, typename Target>
MEZZO_KERNEL_INLINE void apply(Lanes lanes, const ScaledCast<Source, Target>& op,
                               const CopyItem& item, int64_t at) {
  auto values = lanes.all(0);
  if (item.source != nullptr) {
    values = multiply(lanes.load(static_cast<const Source*>(item.source) + at),
                      lanes.all(op.multiplier));
  }
  lanes.store(values, static_cast<Target*>(item.target) + at);
}

template <typename Lanes, typename Source, typename Target>
MEZZO_KERNEL_INLINE void apply(Lanes lanes, const Accumulate<Source, Target>& op,
                               const TermsItem& item, int64_t at) {
  const auto* first = static_cast<const Source*>(item.source) + at;
  auto* target = static_cast<Target*>(item.target) + at;
  auto sum = lanes.load(first);
  for (int32_t term = 1; term < op.sum.terms; ++term) {
    sum = add(sum, lanes.load(first + term * op.sum.stride));
  }
  sum = multiply(sum, lanes.all(op.multiplier));
  if (op.sum.adds) sum = add(sum, lanes.load(target));
  lanes.store(sum, target);
}

template <typename Lanes>
MEZZO_KERNEL_INLINE void apply(Lanes lanes, const Restore& /*op*/, const CopyItem& item,
                               int64_t at) {
  lanes.copy(static_cast<const uint8_t*>(item.source) + at,
             static_cast<uint8_t*>(item.target) + at);
}

template <typename Lanes, typename Source>
MEZZO_KERNEL_INLINE auto apply(Lanes lanes, const Rescale<Source>& op, const GradientItem& item,
                               int64_t at) {
  const auto values =
      multiply(lanes.load(static_cast<const Source*>(item.source) + at), lanes.all(op.multiplier));
  if (item.target != nullptr) lanes.store(values, item.target + at);
  return values;
}

template <typename Lanes>
MEZZO_KERNEL_INLINE void apply(Lanes lanes, const Clip& op, const GradientItem& item, int64_t at) {
  apply(lanes, Rescale<float>{{}, op.multiplier}, item, at);
}

template <typename Lanes, typename Rounded>
MEZZO_KERNEL_INLINE void apply(Lanes lanes, const Reconcile<Rounded>& /*op*/,
                               const MasterItem& item, int64_t at) {
  auto* rounded = static_cast<Rounded*>(item.rounded);
  auto* agreed = static_cast<Rounded*>(item.agreed);
  auto master = lanes.load(item.weight + at);
  const auto held = lanes.load(rounded + at);
  const auto expected =
      agreed != nullptr ? lanes.load(agreed + at) : lanes.round_like(master, Rounded{});
  // Only changes are stored: another thread of the program may be writing to either side.
  if (!lanes.all_same(held, expected)) {
    master = if_same(held, expected, master, held);
    lanes.store(master, item.weight + at);
  }
  const auto fresh = lanes.round_like(master, Rounded{});
  if (!lanes.all_same(fresh, held)) lanes.store(fresh, rounded + at);
  if (agreed != nullptr && !lanes.all_same(fresh, expected)) lanes.store(fresh, agreed + at);
}

template <typename Rounded, typename Lanes>
MEZZO_KERNEL_INLINE auto read_weight(Lanes lanes, const UpdateItem& item, int64_t at) {
  const auto master = lanes.load(item.weight + at);
  if (item.rounded == nullptr) return master;
  const auto held = lanes.load(static_cast<const Rounded*>(item.rounded) + at);
  return if_same(held, lanes.round_like(master, Rounded{}), master, held);
}

template <typename Lanes, typename Gradient, typename Rounded, typename Values>
MEZZO_KERNEL_INLINE auto read_gradient(Lanes lanes, const Update<Gradient, Rounded>& op,
                                       const UpdateItem& item, int64_t at, Values weight) {
  const Gradient* source = static_cast<const Gradient*>(item.gradient) + at;
  const auto gradient = multiply(lanes.load(source), lanes.all(op.clip_factor));
  if (op.gate.stores_clipped) lanes.store(gradient, const_cast<Gradient*>(source));
  // Zero times an infinite weight would be NaN.
  if (op.l2_decay == 0) return gradient;
  return multiply_add(weight, lanes.all(op.l2_decay), gradient);
}

template <typename Rounded, typename Lanes, typename Values>
MEZZO_KERNEL_INLINE void write_weight(Lanes lanes, const UpdateItem& item, int64_t at,
                                      Values weight) {
  lanes.store(weight, item.weight + at);
  if (item.rounded != nullptr) lanes.store(weight, static_cast<Rounded*>(item.rounded) + at);
}

template <typename Lanes, typename Values>
MEZZO_KERNEL_INLINE Values average(Lanes lanes, MovingAverage weights, Values past, Values value) {
  return multiply_add(value, lanes.all(weights.added), multiply(past, lanes.all(weights.kept)));
}

template <typename Lanes, typename Values>
MEZZO_KERNEL_INLINE Values average_square(Lanes lanes, MovingAverage weights, Values past,
                                          Values value) {
  return multiply_add(multiply(value, lanes.all(weights.added)), value,
                      multiply(past, lanes.all(weights.kept)));
}

template <typename Lanes, typename Gradient, typename Rounded>
MEZZO_KERNEL_INLINE void apply(Lanes lanes, const Adam<Gradient, Rounded>& op, const AdamItem& item,
                               int64_t at) {
  const auto weight = read_weight<Rounded>(lanes, item, at);
  const auto gradient = read_gradient(lanes, op, item, at, weight);
  const auto momentum = average(lanes, op.momentum, lanes.load(item.momentum + at), gradient);
  auto variance = average_square(lanes, op.variance, lanes.load(item.variance + at), gradient);
  lanes.store(momentum, item.momentum + at);
  lanes.store(variance, item.variance + at);
  if (item.max_variance != nullptr) {
    variance = max_or_nan(variance, lanes.load(item.max_variance + at));
    lanes.store(variance, item.max_variance + at);
  }
  const auto denominator =
      multiply_add(square_root(variance), lanes.all(item.root_correction), lanes.all(op.epsilon));
  write_weight<Rounded>(lanes, item, at,
                        multiply_add(divide(momentum, denominator), lanes.all(item.step_size),
                                     multiply(weight, lanes.all(op.weight_kept))));
}

template <typename Lanes, typename Gradient, typename Rounded>
MEZZO_KERNEL_INLINE void apply(Lanes lanes, const Sgd<Gradient, Rounded>& op,
                               const UpdateItem& item, int64_t at) {
  const auto weight = read_weight<Rounded>(lanes, item, at);
  auto direction = read_gradient(lanes, op, item, at, weight);
  if (op.momentum != 0 && item.momentum != nullptr) {
    auto momentum = direction;
    if (item.step > 1) {
      momentum = multiply_add(direction, lanes.all(op.one_minus_dampening),
                              multiply(lanes.load(item.momentum + at), lanes.all(op.momentum)));
    }
    lanes.store(momentum, item.momentum + at);
    direction = op.nesterov ? multiply_add(momentum, lanes.all(op.momentum), direction) : momentum;
  }
  write_weight<Rounded>(lanes, item, at, multiply_add(direction, lanes.all(op.step_size), weight));
}

template <typename Lanes, typename Gradient, typename Rounded>
MEZZO_KERNEL_INLINE void apply(Lanes lanes, const Adagrad<Gradient, Rounded>& op,
                               const AdagradItem& item, int64_t at) {
  const auto weight = read_weight<Rounded>(lanes, item, at);
  const auto gradient = read_gradient(lanes, op, item, at, weight);
  const auto sum = multiply_add(gradient, gradient, lanes.load(item.variance + at));
  lanes.store(sum, item.variance + at);
  const auto direction = divide(gradient, add(square_root(sum), lanes.all(op.epsilon)));
  write_weight<Rounded>(lanes, item, at,
                        multiply_add(direction, lanes.all(item.step_size), weight));
}

template <typename Lanes, typename Gradient, typename Rounded>
MEZZO_KERNEL_INLINE void apply(Lanes lanes, const RmsProp<Gradient, Rounded>& op,
                               const UpdateItem& item, int64_t at) {
  const auto weight = read_weight<Rounded>(lanes, item, at);
  const auto gradient = read_gradient(lanes, op, item, at, weight);
  auto variance = average_square(lanes, op.smoothing, lanes.load(item.variance + at), gradient);
  lanes.store(variance, item.variance + at);
  if (item.max_variance != nullptr) {
    const auto mean = average(lanes, op.smoothing, lanes.load(item.max_variance + at), gradient);
    lanes.store(mean, item.max_variance + at);
    variance = multiply_add(multiply(mean, lanes.all(-1)), mean, variance);
  }
  auto direction = divide(gradient, add(square_root(variance), lanes.all(op.epsilon)));
  if (item.momentum != nullptr) {
    direction = multiply_add(lanes.load(item.momentum + at), lanes.all(op.momentum), direction);
    lanes.store(direction, item.momentum + at);
  }
  write_weight<Rounded>(lanes, item, at, multiply_add(direction, lanes.all(op.step_size), weight));
}

template <typename Lanes, typename Gradient, typename Rounded>
MEZZO_KERNEL_INLINE void apply(Lanes lanes, const Lion<Gradient, Rounded>& op,
                               const UpdateItem& item, int64_t at) {
  const auto weight = read_weight<Rounded>(lanes, item, at);
  const auto gradient = read_gradient(lanes, op, item, at, weight);
  const auto momentum = lanes.load(item.momentum + at);
  const auto direction = sign_or_nan(average(lanes, op.direction, momentum, gradient));
  lanes.store(average(lanes, op.momentum, momentum, gradient), item.momentum + at);
  write_weight<Rounded>(lanes, item, at,
                        multiply_add(direction, lanes.all(op.step_size),
                                     multiply(weight, lanes.all(op.weight_kept))));
}

template <typename Lanes, typename Values>
MEZZO_KERNEL_INLINE Values lamb_direction(Lanes lanes, LambDirection rule, Values weight,
                                          Values momentum, Values variance) {
  const auto root = square_root(add(variance, lanes.all(rule.inner_epsilon)));
  const auto direction = divide(momentum, add(root, lanes.all(rule.outer_epsilon)));
  if (rule.weight_decay == 0) return direction;
  return multiply_add(weight, lanes.all(rule.weight_decay), direction);
}

// Yields its pair through references, since a struct cannot hold scalable vectors.
template <typename Lanes, typename Gradient, typename Rounded, typename Values>
MEZZO_KERNEL_INLINE void apply(Lanes lanes, const LambMoments<Gradient, Rounded>& op,
                               const UpdateItem& item, int64_t at, Values& weight,
                               Values& direction) {
  weight = read_weight<Rounded>(lanes, item, at);
  const auto gradient = read_gradient(lanes, op, item, at, weight);
  const auto momentum = average(lanes, op.momentum, lanes.load(item.momentum + at), gradient);
  const auto variance =
      average_square(lanes, op.variance, lanes.load(item.variance + at), gradient);
  lanes.store(momentum, item.momentum + at);
  lanes.store(variance, item.variance + at);
  direction = lamb_direction(lanes, op.direction, weight, momentum, variance);
}

template <typename Lanes, typename Rounded>
MEZZO_KERNEL_INLINE void apply(Lanes lanes, const LambStep<Rounded>& op, const LambItem& item,
                               int64_t at) {
  const auto weight = read_weight<Rounded>(lanes, item, at);
  const auto direction = lamb_direction(lanes, op.direction, weight, lanes.load(item.momentum + at),
                                        lanes.load(item.variance + at));
  const auto step_size = lanes.all(item.step_size * *item.trust_ratio);
  write_weight<Rounded>(lanes, item, at, multiply_add(direction, step_size, weight));
}
