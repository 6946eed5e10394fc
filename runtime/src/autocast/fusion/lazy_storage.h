// What a deferred tensor and its aliases share. See Note [Lazy tensors].
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "autocast/fusion/expression.h"
#include "torch_compat/hooked_tensor.h"
#include "torch_compat/streams.h"

namespace mezzo::detail::autocast {

class LazyStorage final : public compat::PointerHook {
 public:
  LazyStorage(std::shared_ptr<Expression> expression, const c10::Storage& storage,
              c10::ScalarType type);

  bool is_materialized() const { return is_materialized_; }
  bool is_on_current_stream() const { return stream_.is_current(); }
  /// Null once it is settled.
  std::shared_ptr<Expression> expression();

  /// Gives the storage its values, for work on the current stream.
  void materialize();
  /// The same for a pointer, which may go to any stream.
  void before_pointer() override;

  /// All of the values in another type, which may be deferred too. Undefined if it is settled.
  at::Tensor whole_as(c10::ScalarType type, int64_t elements);

 private:
  void compute();

  std::mutex mutex_;
  std::atomic<bool> is_materialized_{false};
  std::shared_ptr<Expression> expression_;
  /// Weak, since autograd adds in place only to memory that has one owner.
  c10::weak_intrusive_ptr<c10::StorageImpl> storage_;
  c10::ScalarType type_;
  at::Tensor converted_;

  /// The values are computed on the stream that would have done so at once. The program may have
  /// waited for that stream too early, so each other reader waits again.
  compat::ProducerStream stream_;
  std::atomic<bool> host_must_wait_;
};

/// While one exists, this thread's pointers are for work on its current stream.
class WithinOp {
 public:
  WithinOp();
  WithinOp(const WithinOp&) = delete;
  WithinOp& operator=(const WithinOp&) = delete;
  ~WithinOp();
};

}  // namespace mezzo::detail::autocast
