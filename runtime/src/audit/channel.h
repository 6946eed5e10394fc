// The files through which this process talks to the mezzo-audit that started it.
#pragma once

#include <cstdio>
#include <filesystem>
#include <mutex>

#include "audit/record.h"
#include "env/job.h"

namespace mezzo::detail::audit {

namespace record = audit_record;

class Channel {
 public:
  explicit Channel(env::Job& job) : job_(job) {}

  /// Greets mezzo-audit and reads its request, if it started this process. Returns is_on().
  bool open();
  bool is_on() const { return !folder_.empty(); }

  // The rest is for a channel that is on.
  const record::Request& request() const { return request_; }
  const std::filesystem::path& folder() const { return folder_; }

  /// Only rank 0 sends. If several processes have rank 0, only the first to send is recorded.
  void send(const record::Entry& entry);

  /// Ends rank 0 after the last step. Other ranks return, since rank 0 may still need their shards.
  void end_run();

 private:
  env::Job& job_;
  std::filesystem::path folder_;
  record::Request request_;
  std::once_flag opened_;
  std::FILE* entries_ = nullptr;
};

}  // namespace mezzo::detail::audit
