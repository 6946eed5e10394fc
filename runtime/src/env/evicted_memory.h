#pragma once

#include <atomic>
#include <cstddef>
#include <string>

namespace mezzo::detail::env {

/// Host memory whose pages go back to the system while its contents are kept in another form. The
/// program may still hold a pointer into it, which mezzo cannot know. So the addresses stay
/// reserved, and touching them brings the contents back.
class EvictedMemory {
 public:
  /// Writes `count` bytes of the contents, from `offset` on. It may run in a signal handler, so it
  /// must neither lock nor allocate.
  using Fill = void (*)(const void* source, size_t offset, size_t count, void* target);

  /// `memory` must outlive it.
  EvictedMemory(void* memory, size_t bytes, Fill fill, const void* source);
  EvictedMemory(const EvictedMemory&) = delete;
  EvictedMemory& operator=(const EvictedMemory&) = delete;
  /// Leaves the memory usable, but does not restore its contents.
  ~EvictedMemory();

  /// Returns false, and changes nothing, if the system refuses.
  bool evict();
  void restore();
  /// Whether the program has used a pointer into it since evict().
  bool was_touched() const;

 private:
  static void on_fault(int signal, void* info, void* context);
  bool bring_back();

  char* memory_;
  size_t bytes_;
  /// The whole pages. What lies outside them stays, and `edges_` has a copy.
  char* begin_;
  char* end_;
  std::string edges_;
  Fill fill_;
  const void* source_;
  std::atomic<bool> is_evicted_{false};
  std::atomic<bool> has_faulted_{false};
  /// The list of all, which the handler walks.
  EvictedMemory* next_ = nullptr;
};

}  // namespace mezzo::detail::env
