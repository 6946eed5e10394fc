#include "env/page_pool.h"

#include <c10/core/CPUAllocator.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <torch/torch.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <random>
#include <thread>

#include "env/cpu_allocator.h"
#include "env/resident_memory.h"
#include "fixture.h"
#include "zero/spare_buffers.h"

namespace {
std::atomic<void*> last_remapped;
}  // namespace

// For the whole program, as UCX before 1.15 hooks it: the target address does not get through.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" void* mremap(void* from, size_t old_size, size_t size, int flags, ...) noexcept {
  last_remapped = from;
  if ((flags & MREMAP_FIXED) != 0) return MAP_FAILED;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(syscall(SYS_mremap, from, old_size, size, long{flags}));
}

namespace mezzo::test {
namespace {

using detail::env::PagePool;
constexpr size_t kGranule = PagePool::kGranule;

TEST(PagePools, GiveALargerBlockThePagesOfSmallerOnes) {
  PagePool pool;
  void* parts[] = {pool.take(kGranule), pool.take(2 * kGranule)};
  std::memset(parts[0], 7, kGranule);
  std::memset(parts[1], 7, 2 * kGranule);
  for (void* part : parts) EXPECT_TRUE(pool.give_back(part));
  auto* whole = static_cast<char*>(pool.take(3 * kGranule));
  // Fresh pages would be zeros.
  EXPECT_EQ(std::count(whole, whole + 3 * kGranule, 7), 3 * kGranule);
  EXPECT_EQ(pool.spare_bytes(), 0);
  pool.give_back(whole);
  pool.release_spares();
  EXPECT_EQ(pool.spare_bytes(), 0);
}

TEST(PagePools, KeepEveryPageWhileBlocksOfOddSizesTakeTurns) {
  PagePool pool;
  for (int step = 0; step < 5; ++step) {
    for (const size_t quarters : {3, 7, 13, 6, 15, 1}) {
      const size_t bytes = quarters * kGranule / 4;
      auto* block = static_cast<char*>(pool.take(bytes));
      EXPECT_TRUE(step < 2 || std::count(block, block + bytes, 0) == 0) << quarters;
      pool.give_back(std::memset(block, 7, bytes));
    }
  }
}

TEST(PagePools, TellAnMpiLibrarysHookOfThePagesThatMove) {
  PagePool pool;
  void* spare = pool.take(kGranule);
  pool.give_back(spare);
  last_remapped = nullptr;
  void* larger = pool.take(2 * kGranule);
  EXPECT_EQ(last_remapped, spare);
  EXPECT_TRUE(pool.give_back(larger));
}

TEST(PagePools, ServeAChildThatWasForkedWhileAnotherThreadUsedThem) {
  PagePool pool;
  const auto use_pools = [&](size_t turn) {
    detail::zero::spare_buffer(test_context(), 64 << 10, torch::kByte);
    return pool.give_back(pool.take((1 + turn % 5) * kGranule));
  };
  std::atomic<bool> is_over = !use_pools(0);
  std::thread other([&] {
    for (size_t turn = 0; !is_over; ++turn) use_pools(turn);
  });
  int status = 0;
  for (int child = 0; child < 50 && status == 0; ++child) {
    const pid_t process = fork();
    if (process == 0) {
      alarm(30);
      std::_Exit(use_pools(child) ? 0 : 1);
    }
    waitpid(process, &status, 0);
  }
  is_over = true;
  other.join();
  EXPECT_EQ(status, 0);
}

TEST(PagePools, KeepLiveBlocksWholeAndNeverHoldMoreThanThePeak) {
  PagePool pool;
  std::mt19937 random(1);
  std::vector<std::pair<char*, size_t>> blocks(6);
  size_t in_use = 0, peak = 0;
  for (int turn = 0; turn < 200; ++turn) {
    const size_t slot = random() % blocks.size();
    const auto mark = static_cast<char>(slot + 1);
    auto& [block, bytes] = blocks[slot];
    if (block != nullptr) {
      for (size_t at = 0; at < bytes; at += 4096) ASSERT_EQ(block[at], mark);
      ASSERT_TRUE(pool.give_back(std::exchange(block, nullptr)));
      in_use -= bytes;
    } else {
      bytes = (2 + random() % 7) * kGranule / 2;
      block = static_cast<char*>(pool.take(bytes));
      std::memset(block, mark, bytes);
      peak = std::max(peak, in_use += bytes);
    }
    // Only the odd end of each block is not made of old pages.
    ASSERT_LE(in_use + pool.spare_bytes(), peak + blocks.size() * kGranule);
  }
  for (const auto& [block, bytes] : blocks) pool.give_back(block);
}

TEST(PagePools, ReuseSmallBlocksWholeOrElseTheirPages) {
  PagePool pool;
  void* first = pool.take(PagePool::kSmallest);
  pool.give_back(first);
  EXPECT_EQ(pool.take(PagePool::kSmallest), first);
  pool.give_back(first);
  for (size_t pages = 1; pages <= 300; ++pages) {
    const size_t bytes = PagePool::kSmallest + pages * 4096;
    auto* block = static_cast<char*>(pool.take(bytes));
    EXPECT_TRUE(pages < 20 || std::count(block, block + bytes, 0) == 4096) << pages;
    pool.give_back(std::memset(block, 7, bytes));
  }
  EXPECT_LT(pool.spare_bytes(), PagePool::kSlack);
}

TEST(PagePools, LeaveSmallAndForeignMemoryAlone) {
  PagePool pool, other;
  EXPECT_EQ(pool.take(PagePool::kSmallest - 1), nullptr);
  EXPECT_EQ(pool.take(SIZE_MAX), nullptr);
  void* foreign = other.take(kGranule);
  EXPECT_FALSE(pool.give_back(foreign));
  EXPECT_TRUE(other.give_back(foreign));
}

TEST(PagePools, ServeLibTorchsLargeTensors) {
  void* earlier = c10::GetDefaultCPUAllocator()->raw_allocate(kGranule);
  detail::env::reuse_cpu_pages();
  detail::env::cpu_pages().release_spares();
  c10::GetCPUAllocator()->raw_deallocate(earlier);
  EXPECT_EQ(torch::ones({8}).sum().item<float>(), 8);
  EXPECT_EQ(detail::env::cpu_pages().spare_bytes(), 0);
  EXPECT_EQ(torch::ones({kGranule}).sum().item<float>(), kGranule);
  EXPECT_EQ(detail::env::cpu_pages().spare_bytes(), kGranule * sizeof(float));
}

constexpr size_t kPhase = 32 * kGranule;

void use_and_give_back(PagePool& pool, size_t bytes) {
  pool.give_back(std::memset(pool.take(bytes), 1, bytes));
}

/// Memory that the pool cannot see. Unlike malloc's, it is sure to be new to the process.
auto other_memory(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return std::shared_ptr<void>(std::memset(memory, 1, bytes),
                               [bytes](void* at) { munmap(at, bytes); });
}

TEST(PagePools, KeepTheSparesOfASteadyStepAndReleaseThoseThatWouldRaiseThePeak) {
  PagePool pool;
  for (int step = 0; step < 3; ++step) {
    use_and_give_back(pool, kPhase);
    pool.stay_below_peak();
    pool.release_unneeded();
    EXPECT_EQ(pool.spare_bytes(), kPhase);
  }
  const auto other = other_memory(kPhase / 2);
  pool.stay_below_peak();
  EXPECT_NEAR(pool.spare_bytes(), kPhase / 2.0, 2.0 * kGranule);
}

TEST(PagePools, ReleaseWhatASmallerPhaseDoesNotNeed) {
  PagePool pool;
  use_and_give_back(pool, kPhase);
  pool.release_unneeded();
  use_and_give_back(pool, kPhase / 4);
  pool.release_unneeded();
  EXPECT_EQ(pool.spare_bytes(), kPhase / 4);
}

TEST(PagePools, MakeRoomForSmallTensorsAndForMemoryThatTheyCannotSee) {
  // In a new process, whose peak no earlier test has raised.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto growth_is_small = [](size_t bytes_each) {
    detail::env::reuse_cpu_pages();
    const PagePool& pool = detail::env::cpu_pages();
    torch::ones({2 * kPhase}, torch::kByte);
    const size_t peak = detail::env::resident_bytes();
    std::vector<Tensor> frames;
    const auto other = other_memory(bytes_each == 0 ? 2 * kPhase : 1);
    while (bytes_each > 0 && frames.size() * bytes_each < 2 * kPhase)
      frames.push_back(torch::ones({static_cast<int64_t>(bytes_each)}, torch::kByte));
    // A pool that is in use is never idle, so only the watcher's measure can release its spares.
    for (alarm(60); bytes_each == 0 && pool.spare_bytes() > kPhase / 4;) {
      torch::empty({PagePool::kSmallest}, torch::kByte);
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    std::_Exit(detail::env::resident_bytes() < peak + kPhase / 2 ? 0 : 1);
  };
  for (const size_t bytes_each : {size_t{0}, kGranule / 32, kGranule / 2})
    EXPECT_EXIT(growth_is_small(bytes_each), testing::ExitedWithCode(0), "") << bytes_each;
}

TEST(PagePools, GiveEverythingBackOnceTheyAreIdle) {
  detail::env::reuse_cpu_pages();
  torch::ones({kGranule});
  for (int wait = 0; wait < 600 && detail::env::cpu_pages().spare_bytes() > 0; ++wait)
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_EQ(detail::env::cpu_pages().spare_bytes(), 0);
}

TEST(PagePools, FollowTheirVariable) {
  // In a new process, since the variable is read once.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto report = [](const char* value) {
    setenv("MEZZO_REUSE_PAGES", value, /*overwrite=*/1);
    std::cerr << thrown_by(detail::env::reuse_cpu_pages);
    torch::ones({kGranule});
    std::_Exit(detail::env::cpu_pages().spare_bytes() > 0 ? 1 : 0);
  };
  EXPECT_EXIT(report("1"), testing::ExitedWithCode(1), "did not throw");
  EXPECT_EXIT(report("0"), testing::ExitedWithCode(0), "did not throw");
  EXPECT_EXIT(report("no"), testing::ExitedWithCode(0), "must be 0 or 1, not 'no'");
}

}  // namespace
}  // namespace mezzo::test
