#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "mezzo/kernels/backend.h"

namespace mezzo::kernels {

/// Runs `body(begin, end)` over disjoint ranges that cover [0, count), and returns when all are
/// done. The caller supplies it so that the kernels share its threads.
using ParallelFor =
    std::function<void(int64_t count, const std::function<void(int64_t, int64_t)>& body)>;

/// The backend keeps no state between calls, so threads may share it.
std::unique_ptr<Backend> make_cpu_backend(ParallelFor parallel_for);

}  // namespace mezzo::kernels
