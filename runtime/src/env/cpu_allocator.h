#pragma once

#include "env/page_pool.h"

namespace mezzo::detail::env {

/// From now on LibTorch's large CPU tensors come from cpu_pages(), unless the program has an
/// allocator of its own or MEZZO_REUSE_PAGES is 0.
void reuse_cpu_pages();

/// From now on LibTorch's CPU allocations are reported to the profiler, which must exist. Call it
/// before reuse_cpu_pages().
void report_cpu_memory();

PagePool& cpu_pages();

}  // namespace mezzo::detail::env
