#include "checkpoint/parts_folder.h"

#include <fcntl.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "checkpoint/json.h"
#include "checkpoint/manifest.h"
#include "checkpoint/refusal.h"
#include "transport/variables.h"

namespace mezzo::detail::checkpoint {
namespace {

/// Opening the folder first makes a network file system drop what it has cached of its names.
bool is_there_now(const Path& path) {
  std::error_code ignored;
  const std::filesystem::directory_iterator opened(path.parent_path(), ignored);
  return std::filesystem::exists(path, ignored);
}

/// Returns false after MEZZO_TIMEOUT.
bool wait_until_gone(const Path& path) {
  using namespace std::chrono_literals;
  const auto deadline = std::chrono::steady_clock::now() + transport::timeout_variable();
  for (auto pause = 1ms; is_there_now(path); pause = std::min(2 * pause, 50ms)) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

}  // namespace

Path PartsFolder::receipt(int rank, bool is_final) const {
  return path_ / c10::str(rank, is_final ? ".written" : ".writing");
}

bool PartsFolder::join(int rank) const {
  if (!is_there_now(path_.parent_path()) || !is_there_now(path_)) return false;
  try {
    const OutputFile empty(receipt(rank, /*is_final=*/false));
  } catch (const std::runtime_error&) {
    return false;
  }
  return true;
}

void PartsFolder::report(int rank, const FileDigests& files) const {
  OutputFile file(receipt(rank, /*is_final=*/false), O_TRUNC);
  file.write(digests_text(files));
  file.finish();
  std::filesystem::rename(receipt(rank, /*is_final=*/false), receipt(rank, /*is_final=*/true));
}

void PartsFolder::report_failure(int rank) const {
  std::error_code ignored;
  std::filesystem::remove(receipt(rank, /*is_final=*/false), ignored);
}

int PartsFolder::wait_for_ranks(int count) const {
  int failed = 0;
  for (int rank = 1; rank < count; ++rank) {
    if (!wait_until_gone(receipt(rank, /*is_final=*/false)))
      refuse("rank ", rank, " did not write its part within MEZZO_TIMEOUT.");
    if (failed == 0 && !is_there_now(receipt(rank, /*is_final=*/true))) failed = rank;
  }
  return failed;
}

FileDigests PartsFolder::files_of(int rank) const {
  return digests_from(read_small_file(receipt(rank, /*is_final=*/true), kMaxJsonBytes));
}

void PartsFolder::wait_until_removed() const {
  if (!wait_until_gone(path_)) refuse("rank 0 did not finish it within MEZZO_TIMEOUT.");
}

}  // namespace mezzo::detail::checkpoint
