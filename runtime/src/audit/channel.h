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

  /// Only the first process to send is heard, of those that have rank 0.
  void send(const record::Entry& entry);

  /// For after the last step. Other ranks go on, since rank 0 may still need their shards.
  void end_run();

 private:
  env::Job& job_;
  std::filesystem::path folder_;
  record::Request request_;
  std::once_flag claimed_;
  std::FILE* entries_ = nullptr;
};

}  // namespace mezzo::detail::audit
