#include "zero/gather.h"

#include <map>

#include "env/backends.h"
#include "torch_compat/views.h"
#include "zero/context.h"
#include "zero/spare_buffers.h"

namespace mezzo::detail::zero {
namespace {

/// From here on, a collective's latency costs less than packing.
constexpr int64_t kTravelsAloneFrom = 1 << 16;

void gather_in_place(distributed::Backend& backend, const GatherItem& piece) {
  const at::Tensor own = piece.partition.own_shard(piece.full);
  if (own.const_data_ptr() != piece.shard.const_data_ptr()) {
    own.copy_(piece.shard, /*non_blocking=*/true);
  }
  backend.all_gather(piece.full.narrow(0, 0, piece.partition.padded_size()));
}

void gather_bucket(Context& context, distributed::Backend& backend,
                   const std::vector<const GatherItem*>& pieces) {
  const c10::Device device = context.communication.device();
  const GatherItem& first = *pieces.front();
  if (pieces.size() == 1 && first.full.defined() && first.full.device() == device &&
      first.full.numel() >= first.partition.padded_size()) {
    return gather_in_place(backend, first);
  }
  int64_t row = 0;
  for (const GatherItem* piece : pieces) row += piece->partition.stride();
  const at::Tensor rows =
      spare_buffer(context, row * context.job.world_size(), first.shard.options().device(device));

  std::vector<kernels::CopyItem> packed, unpacked;
  std::vector<std::pair<at::Tensor, at::Tensor>> unpacked_elsewhere;
  int64_t column = 0;
  for (const GatherItem* piece : pieces) {
    const Partition& partition = piece->partition;
    const int64_t own = context.job.rank() * row + column;
    if (piece->shard.device() == device) {
      packed.push_back(
          {piece->shard.const_data_ptr(), compat::address_in(rows, own), piece->shard.numel()});
    } else {
      rows.narrow(0, own, piece->shard.numel()).copy_(piece->shard, /*non_blocking=*/true);
    }
    for (int rank = 0; piece->full.defined() && rank < partition.ranks(); ++rank) {
      const int64_t from = rank * row + column, to = partition.begin(rank);
      const int64_t count = partition.count(rank);
      if (piece->full.device() == device) {
        unpacked.push_back(
            {compat::address_in(rows, from), compat::address_in(piece->full, to), count});
      } else {
        unpacked_elsewhere.emplace_back(rows.narrow(0, from, count),
                                        piece->full.narrow(0, to, count));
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

void gather(Context& context, distributed::Backend& backend, const std::vector<GatherItem>& pieces,
            int64_t bucket_size) {
  struct Bucket {
    std::vector<const GatherItem*> pieces;
    int64_t size = 0;
  };
  std::map<c10::ScalarType, Bucket> buckets;
  for (const GatherItem& piece : pieces) {
    const int64_t size = piece.partition.padded_size();
    if (size >= kTravelsAloneFrom) {
      gather_bucket(context, backend, {&piece});
      continue;
    }
    Bucket& bucket = buckets[piece.shard.scalar_type()];
    if (bucket.size > 0 && bucket.size + size > bucket_size) {
      gather_bucket(context, backend, bucket.pieces);
      bucket = {};
    }
    bucket.pieces.push_back(&piece);
    bucket.size += size;
  }
  for (const auto& [type, bucket] : buckets) gather_bucket(context, backend, bucket.pieces);
}

}  // namespace mezzo::detail::zero
