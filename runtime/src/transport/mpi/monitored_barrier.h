// Finds the rank at fault when a collective hangs, like torch.distributed.monitored_barrier. Ranks
// send each other *notices*, beside their collectives, that they are waiting or have ended.
#pragma once

#include <cstdint>
#include <vector>

#include "transport/plugin.h"

namespace mezzo::transport {

/// The collectives' own tags come after it.
constexpr int kNoticeTag = 0;

class MonitoredBarrier {
 public:
  explicit MonitoredBarrier(const Joining& joining);

  void count_call() { ++calls_; }
  /// Call it while waiting in `call`. It ends the job if this rank or another has timed out, or if
  /// a rank has ended without making this call.
  void check(const char* call, Seconds waited);
  /// Tells the others that this rank makes no more calls, and waits until they all say the same.
  void sign_off();

 private:
  void tell_others(const int64_t& notice) const;
  void read_notices();
  [[noreturn]] void find_missing_ranks(const char* call);

  Joining joining_;
  int64_t calls_ = 0;
  std::vector<bool> waiting_;
  bool search_began_ = false;
  int ended_ranks_ = 0;
  /// The rank that ended after the fewest calls, and their number.
  int earliest_rank_ = 0;
  int64_t earliest_end_ = INT64_MAX;
};

}  // namespace mezzo::transport
