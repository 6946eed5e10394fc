// The one interface to mezzo's kernels. Every pointer in an item or argument is in the backend's
// own memory, needs only the alignment of its element, and may be null if its count is 0. Calls
// take effect in order; a GPU backend never waits for them.
#pragma once

#include <cstdint>
#include <vector>

#include "mezzo/kernels/dtype.h"
#include "mezzo/kernels/loss_scale.h"
#include "mezzo/kernels/rows.h"

namespace mezzo::kernels {

/// `count` elements, or bytes for Backend::restore. Source and target do not overlap.
struct CopyItem {
  const void* source = nullptr;
  void* target = nullptr;
  int64_t count = 0;
};

/// What a pass does to a gradient's overflow mark, given the values that the pass produced.
enum class MarkUpdate : int8_t {
  keep,
  replace,        ///< Set if any value is not finite, else cleared.
  merge,          ///< Set if any value is not finite.
  clear_if_zero,  ///< Cleared if every value is zero: the program has reset this gradient.
};

struct GradientItem {
  const void* source = nullptr;
  /// Receives the rescaled values. It may be `source`. If null, they are only measured.
  float* target = nullptr;
  int64_t count = 0;
  int32_t* mark = nullptr;  ///< Optional, and not shared with another item.
  MarkUpdate mark_update = MarkUpdate::keep;
};

/// What a pass multiplies each value by. With no `value` it leaves them as they are.
struct Factor {
  const float* value = nullptr;
  bool inverted = false;  ///< Multiply by `1 / *value`.
};

/// What Backend::accumulate adds up for each element.
struct ShardSum {
  int32_t terms = 1;   ///< At least 1.
  int64_t stride = 0;  ///< Elements from one term to the next.
  Factor factor;       ///< For the sum of the terms.
  bool adds = false;   ///< Whether the target's old value is then added.
};

struct GradientSummary {
  /// L2 norm over all items. Finite whenever every value is, however large they are.
  double norm = 0;
  /// `min(1, max_norm / (norm + 1e-6))`, or NaN if the norm is not finite.
  float clip_factor = 1;
  /// The first item whose mark is set, else the first with a non-finite value, else -1.
  int32_t culprit = -1;
  /// Set by Backend::advance_scale: this overflow came at the lowest scale.
  int32_t at_floor = 0;
};

/// One parameter of an optimizer update. Weights and state are always fp32.
struct UpdateItem {
  float* weight = nullptr;
  const void* gradient = nullptr;
  float* momentum = nullptr;      ///< The first moment. Null where the rule has none.
  float* variance = nullptr;      ///< The second moment, or Adagrad's sum of squares.
  float* max_variance = nullptr;  ///< For AMSGrad, or centered RMSprop's mean. Else null.
  /// Optional: the weight as the program holds it. An element that is not `weight`, rounded, was
  /// written since the last update, and is what this one starts from. It receives the new weight.
  void* rounded = nullptr;
  int64_t count = 0;
  int64_t step = 1;  ///< This update's number, from 1. SGD starts its momentum at 1.
};

/// `gradient` is fp32 or the same as `rounded`. An update throws for any other pair.
struct UpdateTypes {
  Dtype gradient = Dtype::fp32;
  Dtype rounded = Dtype::fp32;
};

/// An fp32 master and its rounded form, either of which may have been written.
struct MasterItem {
  float* weight = nullptr;
  void* rounded = nullptr;
  /// What `rounded` held when the two last agreed. If null, `weight` has not been written since.
  void* agreed = nullptr;
  int64_t count = 0;
};

/// Lets the device decide an update. With no `summary` it always runs, unclipped.
struct UpdateGate {
  const GradientSummary* summary = nullptr;  ///< Nothing is written if it has a culprit.
  bool clips = false;                        ///< Gradients are read as `gradient * clip_factor`.
  /// Whether they are also overwritten with that. No two items may then share a gradient.
  bool stores_clipped = false;
};

struct AdamOptions {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  bool decoupled_decay = false;  ///< AdamW.
  bool bias_correction = true;
};

struct SgdOptions {
  double rate = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct AdagradOptions {
  double rate = 1e-2;
  double rate_decay = 0;
  double epsilon = 1e-10;
  double weight_decay = 0;
};

/// An item has momentum if it has a buffer for it, and is centered if it has a `max_variance`.
struct RmsPropOptions {
  double rate = 1e-2;
  double alpha = 0.99;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
};

struct LionOptions {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double weight_decay = 0;
};

struct LambOptions {
  double rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double min_trust_ratio = 0.01;
  double max_trust_ratio = 10;
  bool bias_correction = true;
  bool epsilon_inside_sqrt = false;
};

class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// Converts between any two types, rounding to nearest even.
  virtual void cast(const std::vector<CopyItem>& items, Dtype from, Dtype to) = 0;

  /// Rescales gradients, checks that they are finite and takes their norm, in one pass. The result
  /// does not depend on the number of threads. `summary` is optional.
  virtual void rescale(const std::vector<GradientItem>& items, Dtype source_type, Factor factor,
                       double max_norm, GradientSummary* summary) = 0;

  /// Multiplies fp32 sources by `clip_factor` into their targets, which are the same memory.
  /// Reads and writes no gradient if the factor is 1.
  virtual void clip(const std::vector<GradientItem>& items, const GradientSummary* summary) = 0;

  /// The update rules of torch::optim::Adam, AdamW and SGD.
  virtual void adam(const std::vector<UpdateItem>& items, UpdateTypes types,
                    const AdamOptions& options, UpdateGate gate) = 0;
  virtual void sgd(const std::vector<UpdateItem>& items, UpdateTypes types,
                   const SgdOptions& options, UpdateGate gate) = 0;

  /// Gives each master the elements that were written to its rounded form, then rounds it into
  /// `rounded` and `agreed`.
  virtual void reconcile(const std::vector<MasterItem>& items, Dtype rounded_type) = 0;

  /// Copies bytes, but only if `summary` has a culprit.
  virtual void restore(const std::vector<CopyItem>& items, const GradientSummary* summary) = 0;

  /// Runs record_step() on the outcome in `summary`, and stores its result in `at_floor`.
  virtual void advance_scale(ScaleWindow* window, const LossScalePolicy& policy, bool opens_window,
                             GradientSummary* summary) = 0;

  /// The update rules of torch::optim::Adagrad, mezzo::optim::Lion and mezzo::optim::Lamb. Lamb's
  /// norms span one item each, and do not depend on the number of threads.
  virtual void adagrad(const std::vector<UpdateItem>& items, UpdateTypes types,
                       const AdagradOptions& options, UpdateGate gate) = 0;
  virtual void lion(const std::vector<UpdateItem>& items, UpdateTypes types,
                    const LionOptions& options, UpdateGate gate) = 0;
  virtual void lamb(const std::vector<UpdateItem>& items, UpdateTypes types,
                    const LambOptions& options, UpdateGate gate) = 0;

  /// The halves of lamb(), between which the shards of a tensor add up their `sums`. Each item has
  /// two: of the squares of its weight, then of its direction. They are 0 if the gate is shut.
  virtual void lamb_moments(const std::vector<UpdateItem>& items, UpdateTypes types,
                            const LambOptions& options, UpdateGate gate, double* sums) = 0;
  virtual void lamb_step(const std::vector<UpdateItem>& items, UpdateTypes types,
                         const LambOptions& options, UpdateGate gate, const double* sums) = 0;

  /// The update rule of torch::optim::RMSprop.
  virtual void rmsprop(const std::vector<UpdateItem>& items, UpdateTypes types,
                       const RmsPropOptions& options, UpdateGate gate) = 0;

  /// Converts `source * factor`, into a bucket or out of one. A null source gives zeros.
  virtual void pack(const std::vector<CopyItem>& items, Dtype from, Dtype to, float factor) = 0;

  /// Adds up the terms that start at each source, in order and in fp32. If the types are the same,
  /// a target may be one of its own terms.
  virtual void accumulate(const std::vector<CopyItem>& items, Dtype from, Dtype to,
                          ShardSum sum) = 0;

  /// Gives each item the sum of the squares of its source, which is finite if every value is. The
  /// results do not depend on the number of threads. Targets and marks are left alone.
  virtual void square_sums(const std::vector<GradientItem>& items, Dtype type, double* sums) = 0;

  // The kernels below compute in fp32, and their results do not depend on the number of threads.
  // Where one has two matrices, their types are the same or one of them is fp32.

  /// `logits` has a column for each class.
  virtual void cross_entropy(const Rows& logits, const Labels& labels, const RowLosses& out) = 0;
  /// `logits` may be any range of the columns that cross_entropy() was given.
  virtual void cross_entropy_gradient(const Rows& logits, const Labels& labels,
                                      const LossSeeds& seeds, const RowsOut& out) = 0;

  /// A linear layer that reads each weight once from memory. `input` and `out` are contiguous and
  /// have `rows` rows. `weights` has a row for each column of `out`. `bias` is optional.
  virtual void few_row_product(const float* input, int64_t rows, const SplitRows& weights,
                               const float* bias, float* out) = 0;
};

}  // namespace mezzo::kernels
