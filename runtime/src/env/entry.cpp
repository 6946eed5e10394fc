#include "env/entry.h"

#include <utility>

#include "env/context.h"

namespace mezzo::detail::env {
namespace {

Context* default_context = nullptr;
thread_local Context* thread_context = nullptr;

}  // namespace

Context* active_context() { return thread_context != nullptr ? thread_context : default_context; }

void set_default_context(Context& context) { default_context = &context; }

Context* exchange_thread_context(Context* context) {
  return std::exchange(thread_context, context);
}

}  // namespace mezzo::detail::env
