// Values of which each rank holds a slice, behind a window. See Note [Proxies].
#pragma once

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

class ShardedTensor : public std::enable_shared_from_this<ShardedTensor> {
 public:
  ShardedTensor(const ShardedTensor&) = delete;
  ShardedTensor& operator=(const ShardedTensor&) = delete;
  virtual ~ShardedTensor() = default;

  const UnshardedStorage& unsharded() const { return unsharded_; }
  uint64_t number() const { return number_; }

  /// The window stays open between these two. Only some ranks need call them.
  void acquire();
  void release();
  /// Keeps what an op wrote through the window. All ranks must call it.
  void commit();

  /// Returns whether it has dealt with `zero_()` of all its values, with no need for the window.
  virtual bool clear() { return false; }
  /// Whether these are 16-bit weights that the program takes for fp32 ones.
  virtual bool was_lowered_unasked() const { return false; }

  /// Its size, if it is a block of weights that is not resident.
  virtual int64_t elements_gathered_on_use() const { return 0; }
  /// Whether this rank, which has no stand-in for it any more, has put its slice to another use.
  virtual bool was_given_away() const { return false; }

  /// Called on the exchange's thread, so it changes nothing. `full` is as in GatherItem.
  virtual std::vector<GatherItem> pieces(const at::Tensor& full) const = 0;

 protected:
  ShardedTensor(Context& context, UnshardedStorage unsharded, int64_t padded_size)
      : context_(context), unsharded_(std::move(unsharded)), padded_size_(padded_size) {}

  /// `builds_graph` says that gradients are on for the op.
  virtual void unshard(bool builds_graph);
  virtual void done_with_op() { unsharded_.reshard(); }
  virtual void keep_writes() = 0;
  virtual bool is_full_on_each_rank() const { return false; }

  int64_t padded_size() const { return padded_size_; }
  at::Tensor new_memory() const;
  bool is_in_use() const { return users_ > 0; }

  /// The root, since a parameter may outlive its engine.
  Context& context_;
  UnshardedStorage unsharded_;

 private:
  friend class ShardedTensors;

  int64_t padded_size_;
  uint64_t number_ = 0;
  int users_ = 0;
};

/// Ranks know a spread by its number, so all must make the same ones in the same order.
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

  /// Null unless `tensor` is a stand-in.
  std::shared_ptr<ShardedTensor> behind(const at::Tensor& tensor);
  /// Null unless `tensor` stands for all of a `Kind`, laid out as `model` is.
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
  /// Takes the highest of the ranks' next numbers, which differ if a load failed part of the way.
  void go_on_from(uint64_t next_number);
  /// For a point that all ranks have reached, so that none still reads what this one has dropped.
  void sweep();

 private:
  void add(const std::shared_ptr<ShardedTensor>& sharded);
  void serve(distributed::Backend& backend, uint64_t number, const at::Tensor& full);

  Context& context_;
  std::mutex mutex_;
  std::atomic<int64_t> elements_gathered_on_use_{0};
  std::unordered_map<uint64_t, std::shared_ptr<ShardedTensor>> by_number_;
  std::unordered_map<const c10::StorageImpl*, ShardedTensor*> by_storage_;
  uint64_t next_number_ = 0;
};

}  // namespace mezzo::detail::zero
