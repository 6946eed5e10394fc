// The collectives between CPU ranks.

#include <mpi.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "transport/common/waiting.h"
#include "transport/mpi/monitored_barrier.h"
#include "transport/mpi/mpi_library.h"
#include "transport/plugin.h"

namespace mezzo::transport {
namespace {

using namespace std::chrono_literals;

// MPI counts in `int`, and each piece that arrives shows a waiting rank that data is flowing.
constexpr size_t kPieceBytes = size_t{512} << 10;
// Where one process may not read another's memory, each poll moves only a few kilobytes.
constexpr int kPollsBetweenPauses = 64;
// Up to here one hop to every rank beats MPI's tree, whose every hop may find a rank asleep.
constexpr int kMostRanksForOneHop = 8;

// Each kind of call has its own tag, so that ranks that disagree never take each other's data.
struct Call {
  const char* name;
  int tag;
};
constexpr Call kExchange{"exchange", kNoticeTag + 1};
constexpr Call kAllGather{"all_gather", kNoticeTag + 2};
constexpr Call kReduceScatter{"reduce_scatter", kNoticeTag + 3};

template <class Post>
void for_each_piece(size_t bytes, const Post& post) {
  for (size_t offset = 0; offset < bytes; offset += kPieceBytes) {
    post(offset, static_cast<int>(std::min(kPieceBytes, bytes - offset)));
  }
}

class MpiTransport final : public Transport {
 public:
  explicit MpiTransport(const Joining& joining)
      : joining_(joining),
        rank_(joining.place.rank),
        size_(joining.place.world_size),
        barrier_(joining) {
    start_mpi(joining);
    sharpen_sleeps();
    check_mpi(MPI_Ibarrier(MPI_COMM_WORLD, new_request()));
    finish("connect");
    unlink_shared_memory();
  }

  void exchange(const void* mine, void* all, size_t bytes) override {
    char* own_row = static_cast<char*>(all) + rank_ * bytes;
    if (bytes > 0) std::memmove(own_row, mine, bytes);
    if (size_ <= kMostRanksForOneHop || bytes > kPieceBytes) {
      post_rows(kExchange, own_row, 0, all, bytes);
    } else {
      check_mpi(MPI_Iallgather(MPI_IN_PLACE, 0, MPI_BYTE, all, static_cast<int>(bytes), MPI_BYTE,
                               MPI_COMM_WORLD, new_request()));
    }
    // Even with no data, the call must wait for all ranks.
    if (bytes == 0) check_mpi(MPI_Ibarrier(MPI_COMM_WORLD, new_request()));
    finish(kExchange.name);
  }

  void all_gather(void* rows, size_t row_bytes) override {
    post_rows(kAllGather, static_cast<char*>(rows) + rank_ * row_bytes, 0, rows, row_bytes);
    finish(kAllGather.name);
  }

  void reduce_scatter(const void* rows, void* terms, size_t row_elements,
                      kernels::Dtype type) override {
    const size_t row_bytes = row_elements * (type == kernels::Dtype::fp32 ? 4 : 2);
    const auto* source = static_cast<const char*>(rows);
    post_rows(kReduceScatter, source, row_bytes, terms, row_bytes);
    std::copy_n(source + rank_ * row_bytes, row_bytes,
                static_cast<char*>(terms) + rank_ * row_bytes);
    finish(kReduceScatter.name);
  }

  int terms() const override { return size_; }

  void broadcast(void* buffer, size_t bytes) override {
    for_each_piece(bytes, [&](size_t offset, int count) {
      check_mpi(MPI_Ibcast(static_cast<char*>(buffer) + offset, count, MPI_BYTE, 0, MPI_COMM_WORLD,
                           new_request()));
    });
    finish("broadcast");
  }

  void close() override {
    barrier_.sign_off();
    finish_mpi(joining_);
  }

 private:
  MPI_Request* new_request() { return &requests_.emplace_back(MPI_REQUEST_NULL); }

  // Sends each other rank the row at `source + rank * source_stride`, and receives its row of
  // `target`. Each rank starts with another peer, so that they do not all queue at one.
  void post_rows(const Call& call, const char* source, size_t source_stride, void* target,
                 size_t row_bytes) {
    for_each_piece(row_bytes, [&](size_t offset, int count) {
      for (int distance = 1; distance < size_; ++distance) {
        const int from = (rank_ + size_ - distance) % size_;
        const int to = (rank_ + distance) % size_;
        check_mpi(MPI_Irecv(static_cast<char*>(target) + from * row_bytes + offset, count, MPI_BYTE,
                            from, call.tag, MPI_COMM_WORLD, new_request()));
        check_mpi(MPI_Isend(source + to * source_stride + offset, count, MPI_BYTE, to, call.tag,
                            MPI_COMM_WORLD, new_request()));
      }
    });
  }

  // MPI_Wait would spin. Testing one request moves all of them on.
  void finish(const char* call) {
    barrier_.count_call();
    for (MPI_Request& request : requests_) {
      WaitClock clock;
      while (!is_done(request)) {
        const Seconds waited = clock.read();
        if (waited > 50ms) barrier_.check(call, waited);
        pause_after(waited);
      }
    }
    requests_.clear();
  }

  static bool is_done(MPI_Request& request) {
    int done = 0;
    for (int poll = 0; poll < kPollsBetweenPauses && done == 0; ++poll) {
      check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    }
    return done != 0;
  }

  Joining joining_;
  int rank_;
  int size_;
  MonitoredBarrier barrier_;
  std::vector<MPI_Request> requests_;
};

}  // namespace
}  // namespace mezzo::transport

mezzo::transport::Transport* mezzo_join(const mezzo::transport::Joining& joining) {
  return new mezzo::transport::MpiTransport(joining);
}
