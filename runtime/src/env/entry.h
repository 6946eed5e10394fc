// LibTorch's dispatcher calls plain functions, which cannot be given a context. They find it here.
#pragma once

namespace mezzo::detail::env {

class Context;

/// The context of the engine whose call this thread is in, or else the default. It is null until
/// the first call of the API.
Context* active_context();

/// Call this before there are other threads.
void set_default_context(Context& context);

/// Only for functions that LibTorch calls. `Layer` is the Context of the caller's folder.
template <class Layer>
Layer& entry_context() {
  return static_cast<Layer&>(*active_context());
}

/// Makes `context` this thread's, and returns the one that it had. Null stands for the default.
Context* exchange_thread_context(Context* context);

class ContextScope {
 public:
  explicit ContextScope(Context& context) : outer_(exchange_thread_context(&context)) {}
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() { exchange_thread_context(outer_); }

 private:
  Context* outer_;
};

}  // namespace mezzo::detail::env
