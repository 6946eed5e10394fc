#include "zero/spare_buffers.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <malloc.h>

#include "env/cpu_allocator.h"
#include "env/page_pool.h"
#include "zero/context.h"

namespace mezzo::detail::zero {
namespace {

/// malloc does well with smaller ones, and the page pool takes the large ones.
constexpr size_t kSmallestSpare = size_t{32} << 10;

}  // namespace

at::Tensor spare_buffer(Context& context, int64_t count, at::TensorOptions options) {
  const size_t bytes = count * options.dtype().itemsize();
  if (!options.device().is_cpu() || options.pinned_memory() || bytes < kSmallestSpare ||
      bytes >= env::PagePool::kSmallest) {
    return at::empty({count}, options);
  }
  const auto give_back = [bytes, pool = context.spare_pool.shared_from_this()](void* memory) {
    pool->give_back(memory, bytes);
  };
  return at::from_blob(context.spare_pool.take(bytes), {count}, give_back, options);
}

void release_spare_memory(Context& context) {
  context.spare_pool.clear();
  env::cpu_pages().release_spares();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace mezzo::detail::zero
