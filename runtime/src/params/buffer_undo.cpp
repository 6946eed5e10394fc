#include "params/buffer_undo.h"

#include <algorithm>

#include "torch_compat/plain_ops.h"

namespace mezzo::detail::params {
namespace {

thread_local BufferUndo* innermost_undo = nullptr;

}  // namespace

BufferUndo::BufferUndo() : outer_(std::exchange(innermost_undo, this)) {}

BufferUndo::~BufferUndo() {
  innermost_undo = outer_;
  const compat::PlainOps plain;
  // Autograd may have saved the buffer, so write through an alias with its own version counter.
  for (const auto& [buffer, before] : saved_) buffer.variable_data().copy_(before);
}

BufferUndo* BufferUndo::current() { return innermost_undo; }

void BufferUndo::before_write(const at::Tensor& buffer) {
  const auto is_saved = [&](const auto& entry) { return entry.first.is_same(buffer); };
  if (std::any_of(saved_.begin(), saved_.end(), is_saved)) return;
  const compat::PlainOps plain;
  saved_.emplace_back(buffer, buffer.clone());
}

}  // namespace mezzo::detail::params
