// A key-value store that all ranks share: LibTorch's TCPStore, which torchrun speaks too. It
// carries NCCL's id and the watchdog's notices, and never tensors.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "transport/common/launcher_link.h"
#include "transport/common/waiting.h"
#include "transport/nccl/meeting_point.h"

namespace c10d {
class TCPStore;
}  // namespace c10d

namespace mezzo::transport {

/// Any thread may call it. If the store is gone, or silent for the time-out, the process ends.
class JobStore {
 public:
  /// Throws mezzo::Error if there is no address for the store, or it cannot be served there.
  explicit JobStore(const Joining& joining);
  ~JobStore();

  void set(const std::string& key, const std::string& value);
  std::optional<std::string> find(const std::string& key);
  /// Returns the sum. A counter starts at 0.
  int64_t add(const std::string& counter, int64_t amount);

  /// Every rank's `mine`, in rank order. It ends the process if ranks are missing at the time-out.
  std::vector<std::string> gather(const std::string& topic, const std::string& mine);

  /// The last call. Rank 0 keeps serving until the others have made it too.
  void leave();

 private:
  void serve();
  void connect();
  std::string keeper() const;
  void end_if_silent();
  template <class Request>
  auto ask(const Request& request);

  Joining joining_;
  std::optional<LauncherLink> launcher_;
  MeetingPoint point_;
  std::string prefix_;
  std::mutex mutex_;
  std::unique_ptr<c10d::TCPStore> store_;
  /// Odd while a request is waiting for its answer.
  std::atomic<int64_t> requests_and_answers_ = 0;
  int64_t last_seen_ = 0;
  WaitClock silence_;
  Ticker guard_;
};

}  // namespace mezzo::transport
