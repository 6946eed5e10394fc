// The tensors that this thread's outermost region has deferred, and whose inputs it so must guard.
#pragma once

#include "autocast/fusion/lazy_storage.h"

namespace mezzo::detail::autocast {

/// Does nothing outside regions.
void add_to_region(const std::shared_ptr<LazyStorage>& lazy_storage);

/// Before a region writes to `written`.
void materialize_readers_of(const at::Tensor& written);
/// Before this thread's writes go unseen. A recipe that fails here fails again where it is used.
void materialize_region() noexcept;

/// How many of the tensor's aliases are only these recipes' inputs, which nothing writes through.
size_t aliases_in_expressions(const at::Tensor& tensor);

}  // namespace mezzo::detail::autocast
