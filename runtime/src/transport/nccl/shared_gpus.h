// NCCL refuses two ranks on one GPU, unless they seem to be on different machines.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "transport/nccl/job_store.h"

namespace mezzo::transport {

/// All ranks call it, before any call to NCCL, which reads its variable once.
inline void disguise_shared_gpu(JobStore& store, int rank, const std::string& bus_id) {
  const std::string gpu = host_name() + "/" + bus_id;
  const std::vector<std::string> gpus = store.gather("gpu", gpu);
  if (std::count(gpus.begin(), gpus.end(), gpu) == 1) return;
  setenv("NCCL_HOSTID", (host_name() + "-rank-" + std::to_string(rank)).c_str(), 1);
}

}  // namespace mezzo::transport
