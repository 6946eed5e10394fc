#include "autocast/fusion/lazy_storage.h"

#include <c10/core/StreamGuard.h>

#include "autocast/fusion/lazy_tensor.h"
#include "env/backends.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::autocast {
namespace {

thread_local int ops_running = 0;

bool is_in_backward() { return compat::is_in_backward_pass(); }

}  // namespace

WithinOp::WithinOp() { ++ops_running; }
WithinOp::~WithinOp() { --ops_running; }

LazyStorage::LazyStorage(std::shared_ptr<Expression> expression, const c10::Storage& storage,
                         c10::ScalarType type)
    : expression_(std::move(expression)),
      storage_(storage.getWeakStorageImpl()),
      type_(type),
      stream_(storage.device()),
      host_must_wait_(!storage.device().is_cpu() && !is_in_backward()) {}

std::shared_ptr<Expression> LazyStorage::expression() {
  const std::lock_guard lock(mutex_);
  return expression_;
}

void LazyStorage::set_expression(std::shared_ptr<Expression> expression) {
  const std::lock_guard lock(mutex_);
  if (!expression_) return;  // Another thread has materialized it meanwhile.
  expression_ = std::move(expression);
  converted_.reset();
}

void LazyStorage::materialize() {
  if (!is_materialized_) compute();
  // A capture may not wait for work outside it, and its replays come later.
  if (is_on_current_stream() || env::is_capturing_graph(stream_.get().device())) return;
  const std::lock_guard lock(mutex_);
  stream_.admit_current_stream();
}

void LazyStorage::before_pointer() {
  if (!is_materialized_ && ops_running == 0) {
    const std::shared_ptr<Expression> pending = expression();
    if (pending && pending->is_only_inspected()) return;
  }
  materialize();
  if (!host_must_wait_ || ops_running > 0 || is_in_backward()) return;
  stream_.get().synchronize();
  host_must_wait_ = false;
}

void LazyStorage::compute() {
  const std::lock_guard lock(mutex_);
  const c10::intrusive_ptr<c10::StorageImpl> storage = storage_.lock();
  if (!expression_ || !storage) return;
  expression_->check_inputs();
  const env::ProfiledScope profiled("deferred op", expression_->cause());
  const WithinOp within_op;
  const compat::PlainOps plain;
  const compat::ExcludeKeys no_autocast(c10::autocast_dispatch_keyset);
  const c10::StreamGuard on_own_stream(stream_.get());
  converted_.reset();
  const at::Tensor values = expression_->release(type_);

  TORCH_INTERNAL_ASSERT(!has_aliases(values) && values.nbytes() == storage->nbytes());
  compat::move_memory(values.storage(), *storage);
  expression_ = nullptr;
  is_materialized_ = true;
}

at::Tensor LazyStorage::whole_as(c10::ScalarType type, int64_t elements) {
  const std::lock_guard lock(mutex_);
  if (!expression_) return {};
  expression_->check_inputs();
  if (at::Tensor stored = expression_->stored_as(type); stored.defined()) return stored;
  if (!converted_.defined() || converted_.scalar_type() != type) {
    const std::shared_ptr<Expression> converted = expression_->converted(type);
    converted_ = make_lazy(converted ? converted : expression_,
                           at::TensorOptions(type).device(stream_.get().device()), {elements});
  }
  return converted_;
}

}  // namespace mezzo::detail::autocast
