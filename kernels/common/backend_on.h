#pragma once

#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "common/element_types.h"
#include "mezzo/kernels/backend.h"
#include "ops/operations.h"

namespace mezzo::kernels {

/// Turns each call into an operation. `Executor` knows where and how to run any of them:
///   for_each(op, items)                    applies the formula to every element;
///   measure(op, items, max_norm, summary)  also tallies the values that the formula returns;
///   measure_each(op, items, sums)          instead stores each item's sum of their squares;
///   measure_pairs(op, items, sums)         stores two an item, for a formula that yields two;
///   for_each_row(op)                       applies the formula to every row of a matrix;
///   scratch<Value>(count)                  lends memory for the calls made while it is held;
///   run_tasks(task, count)                 calls `task(index)` for each index, where the data is.
template <typename Executor>
class BackendOn final : public Backend {
 public:
  explicit BackendOn(Executor executor) : executor_(std::move(executor)) {}

  void cast(const std::vector<CopyItem>& items, Dtype from, Dtype to) override {
    visit_element_types(from, to, [&](auto source, auto target) {
      executor_.for_each(Cast<decltype(source), decltype(target)>{}, items);
    });
  }

  void rescale(const std::vector<GradientItem>& items, Dtype source_type, Factor factor,
               double max_norm, GradientSummary* summary) override {
    const auto has_mark = [](const GradientItem& item) { return item.mark != nullptr; };
    const bool measures = summary != nullptr || std::any_of(items.begin(), items.end(), has_mark);
    visit_element_type(source_type, [&](auto source) {
      const Rescale<decltype(source)> op{factor};
      if (measures) {
        executor_.measure(op, items, max_norm, summary);
      } else {
        executor_.for_each(op, items);
      }
    });
  }

  void clip(const std::vector<GradientItem>& items, const GradientSummary* summary) override {
    executor_.for_each(Clip{summary}, items);
  }

  void adam(const std::vector<UpdateItem>& items, UpdateTypes types, const AdamOptions& options,
            UpdateGate gate) override {
    const std::vector<AdamItem> corrected = with_bias_corrections(items, options);
    visit_update_types(types, [&](auto gradient, auto rounded) {
      executor_.for_each(Adam<decltype(gradient), decltype(rounded)>(options, gate), corrected);
    });
  }

  void sgd(const std::vector<UpdateItem>& items, UpdateTypes types, const SgdOptions& options,
           UpdateGate gate) override {
    visit_update_types(types, [&](auto gradient, auto rounded) {
      executor_.for_each(Sgd<decltype(gradient), decltype(rounded)>(options, gate), items);
    });
  }

  void reconcile(const std::vector<MasterItem>& items, Dtype rounded_type) override {
    visit_element_type(rounded_type, [&](auto rounded) {
      executor_.for_each(Reconcile<decltype(rounded)>{}, items);
    });
  }

  void restore(const std::vector<CopyItem>& items, const GradientSummary* summary) override {
    executor_.for_each(Restore{summary}, items);
  }

  void advance_scale(ScaleWindow* window, const LossScalePolicy& policy, bool opens_window,
                     GradientSummary* summary) override {
    executor_.run_tasks(AdvanceScale{window, policy, opens_window, summary}, 1);
  }

  void adagrad(const std::vector<UpdateItem>& items, UpdateTypes types,
               const AdagradOptions& options, UpdateGate gate) override {
    const std::vector<AdagradItem> decayed = with_decayed_rates(items, options);
    visit_update_types(types, [&](auto gradient, auto rounded) {
      executor_.for_each(Adagrad<decltype(gradient), decltype(rounded)>(options, gate), decayed);
    });
  }

  void lion(const std::vector<UpdateItem>& items, UpdateTypes types, const LionOptions& options,
            UpdateGate gate) override {
    visit_update_types(types, [&](auto gradient, auto rounded) {
      executor_.for_each(Lion<decltype(gradient), decltype(rounded)>(options, gate), items);
    });
  }

  void lamb(const std::vector<UpdateItem>& items, UpdateTypes types, const LambOptions& options,
            UpdateGate gate) override {
    const std::shared_ptr<double> sums = executor_.template scratch<double>(2 * items.size());
    lamb_moments(items, types, options, gate, sums.get());
    lamb_step(items, types, options, gate, sums.get());
  }

  void lamb_moments(const std::vector<UpdateItem>& items, UpdateTypes types,
                    const LambOptions& options, UpdateGate gate, double* sums) override {
    visit_update_types(types, [&](auto gradient, auto rounded) {
      executor_.measure_pairs(LambMoments<decltype(gradient), decltype(rounded)>(options, gate),
                              items, sums);
    });
  }

  void lamb_step(const std::vector<UpdateItem>& items, UpdateTypes types,
                 const LambOptions& options, UpdateGate gate, const double* sums) override {
    const std::shared_ptr<float> ratios = executor_.template scratch<float>(items.size());
    executor_.run_tasks(
        TrustRatios{sums, ratios.get(), options.min_trust_ratio, options.max_trust_ratio},
        static_cast<int64_t>(items.size()));
    const std::vector<LambItem> prepared = with_trust_ratios(items, options, ratios.get());
    visit_element_type(types.rounded, [&](auto rounded) {
      executor_.for_each(LambStep<decltype(rounded)>(options, gate), prepared);
    });
  }

  void rmsprop(const std::vector<UpdateItem>& items, UpdateTypes types,
               const RmsPropOptions& options, UpdateGate gate) override {
    visit_update_types(types, [&](auto gradient, auto rounded) {
      executor_.for_each(RmsProp<decltype(gradient), decltype(rounded)>(options, gate), items);
    });
  }

  void pack(const std::vector<CopyItem>& items, Dtype from, Dtype to, float factor) override {
    visit_element_types(from, to, [&](auto source, auto target) {
      executor_.for_each(ScaledCast<decltype(source), decltype(target)>{factor}, items);
    });
  }

  void accumulate(const std::vector<CopyItem>& items, Dtype from, Dtype to, ShardSum sum) override {
    if (sum.terms < 1)
      throw std::invalid_argument("mezzo: a sum of shards needs at least one term");
    visit_element_types(from, to, [&](auto source, auto target) {
      using Source = decltype(source);
      executor_.for_each(Accumulate<Source, decltype(target)>{sum},
                         with_stride<Source>(items, sum));
    });
  }

  void square_sums(const std::vector<GradientItem>& items, Dtype type, double* sums) override {
    std::vector<GradientItem> read_only = items;
    for (GradientItem& item : read_only) item.target = nullptr;
    visit_element_type(type, [&](auto source) {
      executor_.measure_each(Rescale<decltype(source)>{}, read_only, sums);
    });
  }

  void cross_entropy(const Rows& logits, const Labels& labels, const RowLosses& out) override {
    if (logits.columns != labels.classes) throw_for_classes(logits, 0, labels);
    visit_element_type(logits.type, [&](auto logit) {
      using Logit = decltype(logit);
      executor_.for_each_row(CrossEntropy<Logit>{matrix_of<Logit>(logits), labels, out});
    });
  }

  void cross_entropy_gradient(const Rows& logits, const Labels& labels, const LossSeeds& seeds,
                              const RowsOut& out) override {
    if (seeds.first_class < 0 || seeds.first_class + logits.columns > labels.classes) {
      throw_for_classes(logits, seeds.first_class, labels);
    }
    visit_matrix_types(logits.type, out.type, [&](auto logit, auto gradient) {
      using Logit = decltype(logit);
      using Gradient = decltype(gradient);
      executor_.for_each_row(CrossEntropyGradient<Logit, Gradient>{
          matrix_of<Logit>(logits), labels, seeds, contiguous_like<Gradient>(logits, out.data)});
    });
  }

  void few_row_product(const float* input, int64_t rows, const SplitRows& weights,
                       const float* bias, float* out) override {
    const Rows& high = weights.high;
    executor_.for_each_row(FewRowProduct<Bf16>{matrix_of<Bf16>(high),
                                               {weights.low, high.count, high.columns, high.stride},
                                               {input, rows, high.columns, high.columns},
                                               bias,
                                               out});
  }

 private:
  [[noreturn]] static void throw_for_classes(const Rows& logits, int64_t first_class,
                                             const Labels& labels) {
    throw std::invalid_argument("mezzo: cross-entropy has " + std::to_string(labels.classes) +
                                " classes, but got " + std::to_string(logits.columns) +
                                " columns of logits from class " + std::to_string(first_class));
  }

  template <typename Visit>
  static void visit_matrix_types(Dtype first, Dtype second, const Visit& visit) {
    if (first != second && first != Dtype::fp32 && second != Dtype::fp32) {
      throw std::invalid_argument("mezzo: a kernel cannot mix an fp16 matrix with a bf16 one");
    }
    visit_element_type(first == Dtype::fp32 ? second : first, [&](auto element) {
      if (first == second) return visit(element, element);
      if (first == Dtype::fp32) return visit(float{}, element);
      visit(element, float{});
    });
  }

  template <typename Visit>
  static void visit_element_types(Dtype from, Dtype to, const Visit& visit) {
    visit_element_type(from, [&](auto source) {
      visit_element_type(to, [&](auto target) { visit(source, target); });
    });
  }

  // Five pairs of the nine, since each is compiled for every rule and instruction set.
  template <typename Visit>
  static void visit_update_types(UpdateTypes types, const Visit& visit) {
    if (types.gradient != Dtype::fp32 && types.gradient != types.rounded) {
      throw std::invalid_argument(
          "mezzo: an update's gradients must be fp32, or of the type of its rounded weights");
    }
    visit_element_type(types.rounded, [&](auto rounded) {
      if (types.gradient == Dtype::fp32) return visit(float{}, rounded);
      visit(rounded, rounded);
    });
  }

  Executor executor_;
};

}  // namespace mezzo::kernels
