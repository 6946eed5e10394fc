// A key-value store that all ranks share: LibTorch's TCPStore, which torchrun speaks too. It
// carries NCCL's id and what the ranks tell each other on the host, and never tensors.
#pragma once

#include <c10/util/intrusive_ptr.h>

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "transport/common/launcher_link.h"
#include "transport/common/meeting_point.h"
#include "transport/common/waiting.h"

namespace mezzo::transport {

/// Throws mezzo::Error if it cannot listen there.
c10::intrusive_ptr<c10d::TCPStore> serve_store(const MeetingPoint& point, Seconds timeout = {});

/// Any thread may call it. If the store is gone, or silent for the time-out, the process ends.
class JobStore {
 public:
  /// Waits for every rank. Throws mezzo::Error if there is no address for the store, or it cannot
  /// be served there.
  explicit JobStore(const Joining& joining);

  void append(const std::string& key, const std::string& value);
  /// The key must exist, or the call blocks.
  std::string get(const std::string& key);
  void erase(const std::string& key);
  /// Returns the sum. A counter starts at 0.
  int64_t add(const std::string& counter, int64_t amount);

  /// A second connection to the same keys, for a process group, whose calls may block.
  c10::intrusive_ptr<c10d::Store> for_process_group();
  /// Who serves it, as in "rank 0".
  std::string keeper() const;

  /// The last call. Rank 0 keeps serving until the others have made it too.
  void leave();

 private:
  c10::intrusive_ptr<c10d::TCPStore> connect(const std::string& host, uint16_t port);
  int64_t learn_attempt(int64_t own_number);
  void join_attempt();
  void end_if_silent();
  template <class Request>
  auto ask(const Request& request);

  Joining joining_;
  std::optional<LauncherLink> launcher_;
  MeetingPoint point_;
  std::string prefix_ = "mezzo/";
  std::mutex mutex_;
  c10::intrusive_ptr<c10d::TCPStore> store_;
  CallTimer silence_;
  Ticker guard_;
};

}  // namespace mezzo::transport
