#include "checkpoint/part_writer.h"

#include <c10/util/ScopeExit.h>

#include <utility>

#include "checkpoint/refusal.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::checkpoint {

void PartWriter::write() {
  if (rank >= writers) return;
  try {
    attempt(action, [&] {
      for (auto& [role, tensors] : std::exchange(part, {})) {
        manifest.files.insert(write_tensor_file(rank == 0 ? staged->draft() : parts->path(), role,
                                                rank, std::move(tensors)));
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
      }
    }
    for (const auto& file : manifest.files) {
      for (const auto& tensor : file.second.tensor_checksums) names.erase(tensor.first);
    }
    if (!names.empty()) refuse("no rank has written '", *names.begin(), "'.");
    staged->publish(manifest, keep_last);
  });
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
