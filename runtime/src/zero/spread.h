// Values of which each rank holds a slice, behind a window. See Note [Stand-ins].
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "distributed/wire.h"
#include "torch_compat/stand_in.h"
#include "zero/gather.h"
#include "zero/window.h"

namespace mezzo::detail {

class Spread : public std::enable_shared_from_this<Spread> {
 public:
  Spread(const Spread&) = delete;
  Spread& operator=(const Spread&) = delete;
  virtual ~Spread() = default;

  const Window& window() const { return window_; }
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

  /// Whether this rank, which has no stand-in for it any more, has put its slice to another use.
  virtual bool was_given_away() const { return false; }

  /// Called on the exchange's thread, so it changes nothing. `whole` is as in Piece.
  virtual std::vector<Piece> pieces(const at::Tensor& whole) const = 0;

 protected:
  Spread(Window window, int64_t padded_size)
      : window_(std::move(window)), padded_size_(padded_size) {}

  /// `builds_graph` says that gradients are on for the op.
  virtual void open(bool builds_graph);
  virtual void done_with_op() { window_.close(); }
  virtual void keep_writes() = 0;
  virtual bool is_whole_on_each_rank() const { return false; }

  int64_t padded_size() const { return padded_size_; }
  at::Tensor new_memory() const;
  bool is_in_use() const { return users_ > 0; }

  Window window_;

 private:
  friend class Spreads;

  int64_t padded_size_;
  uint64_t number_ = 0;
  int users_ = 0;
};

/// Held by whoever opens or closes a window. The exchange's thread never takes it.
std::recursive_mutex& window_mutex();

/// Ranks know a spread by its number, so all must make the same ones in the same order.
class Spreads {
 public:
  Spreads();

  template <class Kind, class... Arguments>
  std::shared_ptr<Kind> make(Arguments&&... arguments) {
    auto spread = std::make_shared<Kind>(std::forward<Arguments>(arguments)...);
    add(spread);
    return spread;
  }

  /// Null unless `tensor` is a stand-in.
  std::shared_ptr<Spread> behind(const at::Tensor& tensor);
  /// Null unless `tensor` stands for all of a `Kind`, laid out as `model` is.
  template <class Kind>
  std::shared_ptr<Kind> whole_behind(const at::Tensor& tensor, const at::Tensor& model) {
    if (!is_stand_in(tensor) || tensor.sizes() != model.sizes() ||
        tensor.strides() != model.strides()) {
      return nullptr;
    }
    auto spread = std::dynamic_pointer_cast<Kind>(behind(tensor));
    return spread && spread->window().size() == model.numel() ? spread : nullptr;
  }

  uint64_t next_number();
  /// Takes the highest of the ranks' next numbers, which differ if a load failed part of the way.
  void go_on_from(uint64_t next_number);
  /// For a point that all ranks have reached, so that none still reads what this one has dropped.
  void sweep();

 private:
  void add(const std::shared_ptr<Spread>& spread);
  static void serve(Wire& wire, uint64_t number, const at::Tensor& whole);

  std::mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<Spread>> by_number_;
  std::unordered_map<const c10::StorageImpl*, Spread*> by_storage_;
  uint64_t next_number_ = 0;
};

Spreads& spreads();

}  // namespace mezzo::detail
