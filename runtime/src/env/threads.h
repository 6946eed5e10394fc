#pragma once

#include <cstdint>
#include <functional>

namespace mezzo::detail::env {

/// A kernels::ParallelFor on LibTorch's thread pool.
void share_between_threads(int64_t count, const std::function<void(int64_t, int64_t)>& body);

}  // namespace mezzo::detail::env
