// The lazy tensors of this thread's outermost region, to materialize before their inputs change.
#pragma once

#include "autocast/fusion/lazy_storage.h"

namespace mezzo::detail::autocast {

/// Does nothing outside regions.
void add_to_region(const std::shared_ptr<LazyStorage>& lazy_storage);

/// Materializes the lazy tensors that read `written`. Call it before the write.
void materialize_readers_of(const at::Tensor& written);
/// Materializes those that cannot outlive the region. Call it before this thread's writes go
/// unseen. An expression that fails here fails again where its tensor is used.
void materialize_region() noexcept;

/// How many of the tensor's aliases are only inputs of expressions. Nothing writes through those.
size_t aliases_in_expressions(const at::Tensor& tensor);

}  // namespace mezzo::detail::autocast
