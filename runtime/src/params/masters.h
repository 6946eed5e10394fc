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
/// `Module::to` and `set_data` give a parameter other memory unseen, so each look-up first follows
/// it there. One that has left 16 bits gets its master's precision back, and is forgotten.
class Masters {
 public:
  explicit Masters(ParamRegistry& params) : params_(params) {}

  /// False until weights are first lowered. Nothing else here need be called before then.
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
  /// The same, for the program to write to. `pins` keeps it watched after the tensor is gone.
  at::Tensor expose(const at::Tensor& parameter, bool pins);
  /// What `set_data(values)` does to an fp32 parameter.
  void rebind(const at::Tensor& parameter, const at::Tensor& values);
  /// For a parameter whose masters are about to be kept elsewhere.
  void release(const at::Tensor& parameter);

  /// Passes on writes to the masters that the program can reach.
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

  /// Makes each lowered parameter an fp32 one, that holds its master, and returns those.
  std::vector<at::Tensor> widen(const std::vector<at::Tensor>& parameters);
  /// Undoes widen(). With `keep_new_data` false, memory that they were given since is dropped.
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
  /// By the storage of either side.
  std::unordered_map<const c10::StorageImpl*, std::weak_ptr<MasterBlock>> blocks_;
  std::vector<std::weak_ptr<MasterBlock>> watched_;
};

}  // namespace mezzo::detail::params
