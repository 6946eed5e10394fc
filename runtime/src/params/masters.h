#pragma once

#include <ATen/core/Tensor.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "env/settings.h"
#include "params/master_block.h"
#include "params/param_registry.h"
#include "params/param_state.h"

namespace mezzo::detail::params {

/// The masters of the process's 16-bit parameters. See Note [Masters].
///
/// `Module::to` and `set_data` give a parameter new memory without telling mezzo, so each look-up
/// first checks for that and moves the master along. A parameter that is no longer 16-bit gets the
/// master's precision back, and loses its master.
class Masters {
 public:
  explicit Masters(ParamRegistry& params) : params_(params) {}

  /// False until the first weights are lowered to 16 bits. Until then no parameter has a master.
  bool in_use() const { return in_use_; }

  /// Gives fp32 and 16-bit `parameters` weights of `type`, fp32 gradients and masters.
  void lower(const std::vector<at::Tensor>& parameters, c10::ScalarType type);
  /// `Module::clone` copies the 16-bit weights alone. Gives such a copy a master of its own.
  void register_if_cloned(const at::Tensor& tensor, const env::Settings& settings);
  std::vector<at::Tensor> lowered_parameters();

  /// The master, without the latest writes to `parameter`. Undefined if there is none.
  at::Tensor find(const at::Tensor& parameter);
  /// The master, with every write so far.
  at::Tensor read(const at::Tensor& parameter);
  /// Like read(), for the program to write to. With `pins`, the master stays watched after the
  /// returned tensor is gone, since a raw pointer may outlive it.
  at::Tensor expose(const at::Tensor& parameter, bool pins);
  /// Does `set_data(values)` as if the parameter were fp32: `values` become its master.
  void rebind(const at::Tensor& parameter, const at::Tensor& values);
  /// Drops the master of a parameter that is about to be sharded.
  void release(const at::Tensor& parameter);

  /// Reconciles the watched blocks, and unwatches those that the program can no longer reach.
  void reconcile_watched();
  /// Calls `update`, which writes masters and parameters alike, with no other thread in between.
  template <class Update>
  bool update_both(Update update) {
    if (!in_use()) return update();
    const std::lock_guard lock(mutex_);
    reconcile_watched();
    const bool updated = update();
    if (updated) agree_watched();
    return updated;
  }

  /// Makes each lowered parameter an fp32 tensor over its master. Returns those it changed.
  std::vector<at::Tensor> widen(const std::vector<at::Tensor>& parameters);
  /// Undoes widen(). Unless `keep_new_data`, data that they were rebound to meanwhile is dropped.
  void narrow(const std::vector<at::Tensor>& widened, bool keep_new_data = true);

  /// A count that rises whenever parameters become 16-bit, after which no region may stay idle.
  int64_t weights_lowered() const { return weights_lowered_; }
  void note_16_bit_weights() { ++weights_lowered_; }

 private:
  MasterRecord* record_of(const at::Tensor& parameter);
  MasterRecord* follow(const at::Tensor& parameter);
  void forget(const at::Tensor& parameter);
  MasterRecord& place(const at::Tensor& parameter, const at::Tensor& values, c10::ScalarType type);
  std::shared_ptr<MasterBlock> block_holding(const at::Tensor& values, c10::ScalarType type);
  void watch(const std::shared_ptr<MasterBlock>& block);
  void watch_if_reachable(const std::vector<at::Tensor>& parameters);
  void agree_watched();
  void drop_unused();

  ParamRegistry& params_;
  std::recursive_mutex mutex_;
  std::atomic<bool> in_use_{false};
  std::atomic<int64_t> weights_lowered_{0};
  std::atomic<bool> watches_any_{false};
  /// Each block is listed under both its fp32 and its 16-bit storage.
  std::unordered_map<const c10::StorageImpl*, std::weak_ptr<MasterBlock>> blocks_;
  std::vector<std::weak_ptr<MasterBlock>> watched_;
};

}  // namespace mezzo::detail::params
