#include "checkpoint/division.h"

#include <algorithm>

#include "distributed/request.h"
#include "torch_compat/proxy.h"
#include "zero/own_shard.h"

namespace mezzo::detail::checkpoint {
namespace {

uint64_t stored_bytes(const NamedTensor& entry) {
  return entry.tensor.numel() * c10::elementSize(entry.type);
}

}  // namespace

Division::Division(Context& context, const Part& all, int ranks) {
  const int rank = context.job.rank();
  std::vector<uint64_t> loads(ranks);
  for (const auto& [role, entries] : all) {
    for (const NamedTensor& entry : entries) {
      const bool is_divided = entry.is_on_every_rank && ranks > 1;
      const at::Tensor shard =
          is_divided ? zero::own_shard_of(context, entry.tensor, entry.rounded) : at::Tensor();
      if (is_divided) {
        digest =
            distributed::digest(digest, static_cast<int64_t>(distributed::digest(c10::str(
                                            entry.name, entry.tensor.sizes(), shard.defined()))));
      }
      if (shard.defined()) {
        shards[entry.name] = {entry.tensor.sizes().vec(), entry.tensor.strides().vec(), ranks};
        for (int each = 0; each < ranks; ++each) names.insert(shard_name(entry.name, each));
        own[role].push_back({shard_name(entry.name, rank), shard, entry.type});
        continue;
      }
      names.insert(entry.name);
      int writer = 0;
      // Reading any other sharded tensor needs the other ranks, which serve rank 0 while they wait
      // for it.
      if (is_divided && !compat::spans_ranks(entry.tensor)) {
        writer = static_cast<int>(std::min_element(loads.begin(), loads.end()) - loads.begin());
        loads[writer] += stored_bytes(entry);
      }
      if (writer == rank) own[role].push_back(entry);
    }
    if (rank == 0) own.try_emplace(role);
  }
}

uint64_t bytes_in(const Part& part) {
  uint64_t bytes = 0;
  for (const auto& file : part) {
    for (const NamedTensor& entry : file.second) bytes += stored_bytes(entry);
  }
  return bytes;
}

Part snapshot_of(const Part& part) {
  Part copy = part;
  for (auto& file : copy) {
    for (NamedTensor& entry : file.second) {
      const at::Tensor values = host_values(entry).detach();
      entry.tensor = values.is_alias_of(entry.tensor) ? values.clone() : values;
      entry.rounded.reset();
    }
  }
  return copy;
}

}  // namespace mezzo::detail::checkpoint
