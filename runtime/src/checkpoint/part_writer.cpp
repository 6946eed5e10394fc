#include "checkpoint/part_writer.h"

#include <c10/util/ScopeExit.h>
#include <fcntl.h>

#include <utility>

#include "checkpoint/fallback.h"
#include "checkpoint/refusal.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::checkpoint {

void PartWriter::write() {
  if (rank >= writers) return;
  try {
    attempt(action, [&] {
      for (auto& [role, tensors] : std::exchange(part, {})) {
        const Path& folder = rank == 0 ? staged->draft() : parts->path();
        auto file = write_tensor_file(folder, role, rank, std::move(tensors), !syncs_last);
        if (syncs_last) unsynced.emplace_back(folder / file.first, O_RDONLY);
        manifest.files.insert(std::move(file));
      }
      if (rank != 0) parts->report(rank, manifest.files);
    });
  } catch (...) {
    if (rank != 0) parts->report_failure(rank);
    throw;
  }
}

void PartWriter::publish() {
  if (rank != 0) return;
  const auto unlock = c10::make_scope_exit([&] { staged.reset(); });
  attempt(action, [&] {
    if (const int failed = writers > 1 ? parts->wait_for_ranks(writers) : 0; failed != 0) {
      has_another_failed = true;
      refuse("rank ", failed, " could not write its part.");
    }
    for (int other = 1; other < writers; ++other) {
      for (const auto& file : parts->files_of(other)) {
        std::filesystem::rename(parts->path() / file.first, staged->draft() / file.first);
        manifest.files.insert(file);
        if (syncs_last) unsynced.emplace_back(staged->draft() / file.first, O_RDONLY);
      }
    }
    for (const auto& file : manifest.files) {
      for (const auto& tensor : file.second.tensor_checksums) names.erase(tensor.first);
    }
    if (!names.empty()) refuse("no rank has written '", *names.begin(), "'.");
    staged->publish(manifest, keep_last);
    if (!syncs_last) remove_fallback(fallback);
  });
}

BackgroundSave::Failure PartWriter::sync() {
  try {
    attempt(action, [&] {
      for (const Descriptor& file : unsynced) file.sync();
    });
    return {};
  } catch (...) {
    return {std::current_exception()};
  }
}

BackgroundSave::Failure PartWriter::run() {
  const compat::PlainOps plain;
  std::exception_ptr failure;
  const auto note_failure = [&](const auto& work) {
    try {
      work();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  };
  note_failure([&] { write(); });
  note_failure([&] {
    if (rank != 0) return attempt(action, [&] { parts->wait_until_removed(); });
    if (!failure) return publish();
    // Removing the folder under the others would make their errors hide this one.
    if (writers > 1) parts->wait_for_ranks(writers);
  });
  staged.reset();
  return {failure, has_another_failed};
}

}  // namespace mezzo::detail::checkpoint
