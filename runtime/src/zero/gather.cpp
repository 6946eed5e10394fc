#include "zero/gather.h"

#include <map>

#include "env/backends.h"
#include "torch_compat/views.h"
#include "zero/context.h"
#include "zero/spare_buffers.h"

namespace mezzo::detail::zero {
namespace {

void gather_in_place(distributed::Backend& backend, const GatherItem& item) {
  const at::Tensor own = item.partition.own_shard(item.full);
  if (own.const_data_ptr() != item.shard.const_data_ptr()) {
    own.copy_(item.shard, /*non_blocking=*/true);
  }
  const int64_t size = item.partition.padded_size();
  backend.all_gather(item.full.narrow(0, 0, size), size);
}

int64_t bytes_in_row(const GatherItem& item) {
  return Partition::aligned(item.partition.stride()) * item.shard.element_size();
}

using CopiesByType = std::map<c10::ScalarType, std::vector<kernels::CopyItem>>;

void run_copies(c10::Device device, const CopiesByType& copies) {
  for (const auto& [type, items] : copies)
    env::Kernels(device)->cast(items, env::kernel_type(type), env::kernel_type(type));
}

}  // namespace

void gather(Context& context, distributed::Backend& backend, const std::vector<GatherItem>& items) {
  const c10::Device device = context.communication.device();
  const GatherItem& first = items.front();
  // Other ranks may pack the same item, so its row must be the same either way.
  if (items.size() == 1 && first.full.defined() && first.full.device() == device &&
      first.partition.stride() == Partition::aligned(first.partition.stride()) &&
      first.full.numel() >= first.partition.padded_size()) {
    return gather_in_place(backend, first);
  }
  int64_t row = 0, elements = 0;
  for (const GatherItem& item : items) {
    row += bytes_in_row(item);
    elements += item.partition.padded_size();
  }
  const at::Tensor rows = spare_buffer(context, row * context.job.world_size(),
                                       at::TensorOptions(c10::kByte).device(device));

  CopiesByType packed, unpacked;
  std::vector<std::pair<at::Tensor, at::Tensor>> unpacked_elsewhere;
  int64_t column = 0;
  for (const GatherItem& item : items) {
    const Partition& partition = item.partition;
    const c10::ScalarType type = item.shard.scalar_type();
    const auto part_of = [&](int rank) {
      return rows.narrow(0, rank * row + column, bytes_in_row(item))
          .view(type)
          .narrow(0, 0, partition.count(rank));
    };
    if (item.shard.device() == device) {
      packed[type].push_back({item.shard.const_data_ptr(),
                              compat::address_in(rows, context.job.rank() * row + column),
                              item.shard.numel()});
    } else {
      part_of(context.job.rank()).copy_(item.shard, /*non_blocking=*/true);
    }
    for (int rank = 0; item.full.defined() && rank < partition.ranks(); ++rank) {
      const int64_t to = partition.begin(rank), count = partition.count(rank);
      if (item.full.device() == device) {
        unpacked[type].push_back({compat::address_in(rows, rank * row + column),
                                  compat::address_in(item.full, to), count});
      } else {
        unpacked_elsewhere.emplace_back(part_of(rank), item.full.narrow(0, to, count));
      }
    }
    column += bytes_in_row(item);
  }
  run_copies(device, packed);
  backend.all_gather(rows, elements);
  run_copies(device, unpacked);
  for (const auto& [source, target] : unpacked_elsewhere) target.copy_(source);
}

}  // namespace mezzo::detail::zero
