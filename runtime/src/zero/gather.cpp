#include "zero/gather.h"

#include <map>

#include "env/backends.h"
#include "torch_compat/views.h"
#include "zero/context.h"
#include "zero/spare_buffers.h"

namespace mezzo::detail::zero {
namespace {

/// From this many elements, a separate collective costs less than packing into a bucket.
constexpr int64_t kTravelsAloneFrom = 1 << 16;

void gather_in_place(distributed::Backend& backend, const GatherItem& item) {
  const at::Tensor own = item.partition.own_shard(item.full);
  if (own.const_data_ptr() != item.shard.const_data_ptr()) {
    own.copy_(item.shard, /*non_blocking=*/true);
  }
  backend.all_gather(item.full.narrow(0, 0, item.partition.padded_size()));
}

void gather_bucket(Context& context, distributed::Backend& backend,
                   const std::vector<const GatherItem*>& items) {
  const c10::Device device = context.communication.device();
  const GatherItem& first = *items.front();
  if (items.size() == 1 && first.full.defined() && first.full.device() == device &&
      first.full.numel() >= first.partition.padded_size()) {
    return gather_in_place(backend, first);
  }
  int64_t row = 0;
  for (const GatherItem* item : items) row += item->partition.stride();
  const at::Tensor rows =
      spare_buffer(context, row * context.job.world_size(), first.shard.options().device(device));

  std::vector<kernels::CopyItem> packed, unpacked;
  std::vector<std::pair<at::Tensor, at::Tensor>> unpacked_elsewhere;
  int64_t column = 0;
  for (const GatherItem* item : items) {
    const Partition& partition = item->partition;
    const int64_t own = context.job.rank() * row + column;
    if (item->shard.device() == device) {
      packed.push_back(
          {item->shard.const_data_ptr(), compat::address_in(rows, own), item->shard.numel()});
    } else {
      rows.narrow(0, own, item->shard.numel()).copy_(item->shard, /*non_blocking=*/true);
    }
    for (int rank = 0; item->full.defined() && rank < partition.ranks(); ++rank) {
      const int64_t from = rank * row + column, to = partition.begin(rank);
      const int64_t count = partition.count(rank);
      if (item->full.device() == device) {
        unpacked.push_back(
            {compat::address_in(rows, from), compat::address_in(item->full, to), count});
      } else {
        unpacked_elsewhere.emplace_back(rows.narrow(0, from, count),
                                        item->full.narrow(0, to, count));
      }
    }
    column += partition.stride();
  }
  const env::Kernels kernels(device);
  const kernels::Dtype type = env::kernel_type(rows.scalar_type());
  kernels->cast(packed, type, type);
  backend.all_gather(rows);
  kernels->cast(unpacked, type, type);
  for (const auto& [source, target] : unpacked_elsewhere) target.copy_(source);
}

}  // namespace

void gather(Context& context, distributed::Backend& backend, const std::vector<GatherItem>& items,
            int64_t bucket_size) {
  struct Bucket {
    std::vector<const GatherItem*> items;
    int64_t size = 0;
  };
  std::map<c10::ScalarType, Bucket> buckets;
  for (const GatherItem& item : items) {
    const int64_t size = item.partition.padded_size();
    if (size >= kTravelsAloneFrom) {
      gather_bucket(context, backend, {&item});
      continue;
    }
    Bucket& bucket = buckets[item.shard.scalar_type()];
    if (bucket.size > 0 && bucket.size + size > bucket_size) {
      gather_bucket(context, backend, bucket.items);
      bucket = {};
    }
    bucket.items.push_back(&item);
    bucket.size += size;
  }
  for (const auto& [type, bucket] : buckets) gather_bucket(context, backend, bucket.items);
}

}  // namespace mezzo::detail::zero
