#include "transport/mpi/monitored_barrier.h"

#include <mpi.h>

#include <algorithm>
#include <thread>

#include "transport/common/faults.h"
#include "transport/common/waiting.h"
#include "transport/mpi/mpi_library.h"

namespace mezzo::transport {
namespace {

// Any other notice is the number of calls after which its sender has ended.
constexpr int64_t kWaiting = -1;

}  // namespace

MonitoredBarrier::MonitoredBarrier(const Joining& joining)
    : joining_(joining), waiting_(joining.place.world_size) {}

void MonitoredBarrier::check(const char* call, Seconds waited) {
  read_notices();
  if (earliest_end_ < calls_) abort_job(joining_.place, early_end_message(earliest_rank_));
  if (search_began_ || waited > joining_.timeout) find_missing_ranks(call);
}

void MonitoredBarrier::sign_off() {
  tell_others(calls_);
  WaitClock clock;
  while (true) {
    const Seconds waited = clock.read();
    check("close", waited);
    if (ended_ranks_ == joining_.place.world_size - 1) return;
    pause_after(waited);
  }
}

// It does not wait, since a stalled rank never receives.
void MonitoredBarrier::tell_others(const int64_t& notice) const {
  for (int rank = 0; rank < joining_.place.world_size; ++rank) {
    if (rank == joining_.place.rank) continue;
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(MPI_Isend(&notice, 1, MPI_INT64_T, rank, kNoticeTag, MPI_COMM_WORLD, &request));
    check_mpi(MPI_Request_free(&request));
  }
}

void MonitoredBarrier::read_notices() {
  while (true) {
    int arrived = 0;
    MPI_Status status{};
    check_mpi(MPI_Iprobe(MPI_ANY_SOURCE, kNoticeTag, MPI_COMM_WORLD, &arrived, &status));
    if (arrived == 0) return;
    const int sender = status.MPI_SOURCE;
    int64_t notice = 0;
    check_mpi(MPI_Recv(&notice, 1, MPI_INT64_T, sender, kNoticeTag, MPI_COMM_WORLD, &status));
    if (notice == kWaiting) {
      waiting_[sender] = search_began_ = true;
      continue;
    }
    ++ended_ranks_;
    if (notice < earliest_end_) {
      earliest_end_ = notice;
      earliest_rank_ = sender;
    }
  }
}

void MonitoredBarrier::find_missing_ranks(const char* call) {
  const Place& place = joining_.place;
  waiting_[place.rank] = true;
  tell_others(kWaiting);
  WaitClock clock;
  while (clock.read() < kSearchTime) {
    read_notices();
    pause_after(clock.read());
  }
  std::vector<int> silent;
  for (int rank = 0; rank < place.world_size; ++rank) {
    if (!waiting_[rank]) silent.push_back(rank);
  }
  // One message is enough: the first rank that answered ends the job before the others speak.
  const auto first = std::find(waiting_.begin(), waiting_.end(), true) - waiting_.begin();
  if (first != place.rank) std::this_thread::sleep_for(2 * kSearchTime);
  abort_job(place, silent.empty() ? deadlock_message(call, joining_.timeout)
                                  : stall_message(name_ranks(silent), call, joining_.timeout));
}

}  // namespace mezzo::transport
