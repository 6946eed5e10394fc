// Small all-gathers on the host, through the job's store. They need no GPU and wait for none, and
// the store shows who has not come.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "transport/nccl/job_store.h"

namespace mezzo::transport {

class StoreRounds {
 public:
  /// The `call` of a rank that is closing.
  static constexpr std::string_view kClose = "close";

  StoreRounds(const Joining& joining, JobStore& store) : joining_(joining), store_(store) {}

  /// Every rank's `mine`, in rank order. `call` is one word. It ends the process, and names the
  /// ranks, if some are missing at the time-out, or some close while the others do not.
  std::vector<std::string> gather(std::string_view call, std::string_view mine);

  /// Ends the process after `call` has timed out. It blames the ranks that report no time-out of
  /// their own and are not in `present`, a space-separated list. Any thread may call it.
  [[noreturn]] void find_missing_ranks(const std::string& call, const std::string& present = "");

 private:
  void wait_for_all(const std::string& key, std::string_view call);

  Joining joining_;
  JobStore& store_;
  int64_t rounds_ = 0;
};

}  // namespace mezzo::transport
