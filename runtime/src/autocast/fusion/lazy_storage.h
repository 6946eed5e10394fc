// What a lazy tensor and its aliases share. See Note [Lazy tensors].
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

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
  /// Null once the storage is materialized.
  std::shared_ptr<Expression> expression();

  /// Gives the storage other values, or the same in another form. It must still be lazy.
  void set_expression(std::shared_ptr<Expression> expression);

  /// Gives the storage its values, for work on the current stream.
  void materialize();
  /// Materializes for a caller that takes a raw pointer, which it may use on any stream.
  void before_pointer() override;

  /// All values in another type, possibly lazy too. Undefined once this storage is materialized.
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

  /// The values are computed on the stream that an eager op would have used. The program may have
  /// synchronized with that stream before they were computed, so every other reader waits again.
  compat::ProducerStream stream_;
  std::atomic<bool> host_must_wait_;
};

/// While one lives, this thread takes pointers only for work on its current stream, so the host
/// need not wait for a lazy tensor's values.
class WithinOp {
 public:
  WithinOp();
  WithinOp(const WithinOp&) = delete;
  WithinOp& operator=(const WithinOp&) = delete;
  ~WithinOp();
};

}  // namespace mezzo::detail::autocast
