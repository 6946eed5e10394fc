#include "env/evicted_memory.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <new>
#include <string_view>

namespace mezzo::detail::env {
namespace {

// A signal handler belongs to the process, and so does what it reads.
EvictedMemory* first_evicted = nullptr;
std::atomic_flag evicted_list_lock = ATOMIC_FLAG_INIT;
struct sigaction earlier_fault_handler;

/// A spin lock, since a signal handler may take no mutex. Its holder touches no evicted page.
struct EvictedListLock {
  EvictedListLock() {
    while (evicted_list_lock.test_and_set(std::memory_order_acquire)) sched_yield();
  }
  EvictedListLock(const EvictedListLock&) = delete;
  EvictedListLock& operator=(const EvictedListLock&) = delete;
  ~EvictedListLock() { evicted_list_lock.clear(std::memory_order_release); }
};

size_t past_page_start(const char* address) {
  return reinterpret_cast<uintptr_t>(address) % static_cast<size_t>(getpagesize());
}

}  // namespace

EvictedMemory::EvictedMemory(void* memory, size_t bytes, Fill fill, const void* source)
    : memory_(static_cast<char*>(memory)),
      bytes_(bytes),
      begin_(memory_ + (getpagesize() - past_page_start(memory_)) % getpagesize()),
      end_(memory_ + bytes - past_page_start(memory_ + bytes)),
      fill_(fill),
      source_(source) {
  [[maybe_unused]] static const int is_installed = [] {
    struct sigaction action{};
    action.sa_sigaction = [](int signal, siginfo_t* info, void* context) {
      on_fault(signal, info, context);
    };
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    return sigaction(SIGSEGV, &action, &earlier_fault_handler);
  }();
  edges_.assign(memory_, begin_).append(end_, memory_ + bytes_);
  const EvictedListLock lock;
  next_ = first_evicted;
  first_evicted = this;
}

EvictedMemory::~EvictedMemory() {
  const EvictedListLock lock;
  EvictedMemory** link = &first_evicted;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
  if (is_evicted_) mprotect(begin_, end_ - begin_, PROT_READ | PROT_WRITE);
}

bool EvictedMemory::evict() {
  const EvictedListLock lock;
  if (mprotect(begin_, end_ - begin_, PROT_NONE) != 0) return false;
  madvise(begin_, end_ - begin_, MADV_DONTNEED);
  is_evicted_ = true;
  return true;
}

void EvictedMemory::restore() {
  const EvictedListLock lock;
  if (!bring_back()) throw std::bad_alloc();
}

// The pages are filled elsewhere and moved in at once, so that no thread sees them half full.
bool EvictedMemory::bring_back() {
  if (!is_evicted_) return true;
  const auto count = static_cast<size_t>(end_ - begin_);
  void* pages = mmap(nullptr, count, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  if (pages == MAP_FAILED) return false;
  fill_(source_, begin_ - memory_, count, pages);
  if (syscall(SYS_mremap, pages, count, count, long{MREMAP_MAYMOVE | MREMAP_FIXED}, begin_) == -1) {
    munmap(pages, count);
    return false;
  }
  is_evicted_ = false;
  return true;
}

bool EvictedMemory::was_touched() const {
  const std::string_view edges = edges_, head(memory_, begin_ - memory_);
  return has_faulted_ || edges.substr(0, head.size()) != head ||
         edges.substr(head.size()) != std::string_view(end_, memory_ + bytes_ - end_);
}

void EvictedMemory::on_fault(int signal, void* info, void* context) {
  auto* fault = static_cast<siginfo_t*>(info);
  if (fault->si_code == SEGV_ACCERR) {
    const EvictedListLock lock;
    for (EvictedMemory* each = first_evicted; each != nullptr; each = each->next_) {
      if (fault->si_addr < each->begin_ || fault->si_addr >= each->end_) continue;
      each->has_faulted_ = true;
      if (each->bring_back()) return;
    }
  }
  if ((earlier_fault_handler.sa_flags & SA_SIGINFO) != 0)
    return earlier_fault_handler.sa_sigaction(signal, fault, context);
  sigaction(SIGSEGV, &earlier_fault_handler, nullptr);
  // The signal is blocked until this handler returns.
  raise(signal);
}

}  // namespace mezzo::detail::env
