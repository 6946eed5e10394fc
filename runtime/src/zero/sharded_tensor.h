// A tensor of which each rank holds one shard, and the table of them all. See Note [Proxies].
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "distributed/backend.h"
#include "torch_compat/proxy.h"
#include "zero/gather.h"
#include "zero/unsharded_storage.h"

namespace mezzo::detail::zero {

class Context;

class ShardedTensor : public compat::ProxyOwner,
                      public std::enable_shared_from_this<ShardedTensor> {
 public:
  ~ShardedTensor() override { unsharded_.set_owner(nullptr); }

  const UnshardedStorage& unsharded() const { return unsharded_; }
  uint64_t number() const { return number_; }

  /// A rank may call these two without the others.
  void acquire() final;
  void release() final;
  /// Copies an op's writes from the unsharded storage into the shard. All ranks must call it.
  void commit() final;
  bool spans_ranks() const final;
  /// A weight stays unsharded for good. Any other tensor refuses the pointer.
  void before_pointer() final;
  /// Whether the program may hold a pointer or an alias that mezzo cannot see it use.
  bool is_pinned() const { return is_pinned_; }
  /// Takes over the proxies of `other`, which has the same size, type and device.
  void take_proxies_of(ShardedTensor& other);

  /// Notes that its parameter has been placed again. Old graphs and aliases may still read it.
  virtual void retire() { is_retired_ = true; }
  bool is_retired() const { return is_retired_; }

  /// The size of a weight block that is not resident, and 0 for anything else.
  virtual int64_t elements_gathered_on_use() const { return 0; }
  /// Whether this rank has reused the shard's memory, so that it can no longer send the shard.
  virtual bool was_given_away() const { return false; }

  /// Runs on the communication thread, so it must change nothing. `full` is as in GatherItem.
  virtual std::vector<GatherItem> gather_items(const at::Tensor& full) const = 0;
  /// The same, for a tensor that needs a collective of its own first. All ranks call it.
  virtual std::vector<GatherItem> items_to_serve(distributed::Backend& /*backend*/,
                                                 const at::Tensor& full) const {
    return gather_items(full);
  }

 protected:
  ShardedTensor(Context& context, UnshardedStorage unsharded, int64_t padded_size)
      : context_(context), unsharded_(std::move(unsharded)), padded_size_(padded_size) {
    unsharded_.set_owner(this);
  }

  /// What is known of the op that needs the values.
  struct Use {
    bool builds_graph = false;
    /// False for the runtime's own work, such as a check or a save.
    bool is_programs = false;
  };

  virtual void unshard(Use use);
  virtual void done_with_op() { unsharded_.reshard(); }
  virtual void keep_writes() = 0;
  virtual bool is_full_on_each_rank() const { return false; }
  virtual bool holds_weights() const { return false; }
  virtual bool can_be_pinned() const { return holds_weights(); }

  int64_t padded_size() const { return padded_size_; }
  at::Tensor new_memory() const;
  bool is_in_use() const { return users_ > 0; }

  /// The root context, since a parameter may outlive its engine.
  Context& context_;
  UnshardedStorage unsharded_;
  std::atomic<bool> is_pinned_{false};

 private:
  friend class ShardedTensors;

  void agree_on_write();

  int64_t padded_size_;
  uint64_t number_ = 0;
  int users_ = 0;
  bool is_retired_ = false;
};

/// Owns the sharded tensors. Ranks identify one by its number, so all ranks must make the same ones
/// in the same order.
class ShardedTensors {
 public:
  explicit ShardedTensors(Context& root);

  Context& context() const { return context_; }

  template <class Kind, class... Arguments>
  std::shared_ptr<Kind> make(Arguments&&... arguments) {
    auto sharded = std::make_shared<Kind>(context_, std::forward<Arguments>(arguments)...);
    add(sharded);
    return sharded;
  }

  /// The sharded tensor for which `tensor` is a proxy, or null.
  static std::shared_ptr<ShardedTensor> behind(const at::Tensor& tensor);
  /// Like behind(), but null unless `tensor` covers all of a `Kind` and has the layout of `model`.
  template <class Kind>
  std::shared_ptr<Kind> full_behind(const at::Tensor& tensor, const at::Tensor& model) {
    if (!compat::is_proxy(tensor) || tensor.sizes() != model.sizes() ||
        tensor.strides() != model.strides()) {
      return nullptr;
    }
    auto sharded = std::dynamic_pointer_cast<Kind>(behind(tensor));
    return sharded && sharded->unsharded().size() == model.numel() ? sharded : nullptr;
  }

  /// The elements of all weights that are not resident.
  int64_t elements_gathered_on_use() const { return elements_gathered_on_use_; }

  uint64_t next_number();
  /// Sets the next number. A state sync passes the highest of all ranks, whose numbers differ if a
  /// load failed part of the way.
  void go_on_from(uint64_t next_number);
  /// What this rank has of weights that are on their way out.
  struct Leftovers {
    bool has_unused = false;
    bool has_retired = false;
    bool uses_retired = false;
  };
  Leftovers leftovers();
  /// Frees unreferenced tensors. All ranks must have reached this point, so that none still reads
  /// one. With `keeps_retired`, another rank may yet read a retired one.
  void sweep(bool keeps_retired);

 private:
  void add(const std::shared_ptr<ShardedTensor>& sharded);
  void serve(distributed::Backend& backend, const std::vector<uint64_t>& numbers,
             const std::vector<at::Tensor>& full);

  Context& context_;
  std::mutex mutex_;
  std::atomic<int64_t> elements_gathered_on_use_{0};
  std::unordered_map<uint64_t, std::shared_ptr<ShardedTensor>> by_number_;

  uint64_t next_number_ = 0;
};

}  // namespace mezzo::detail::zero
