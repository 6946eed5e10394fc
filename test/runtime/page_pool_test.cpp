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
#include <cstring>
#include <random>
#include <thread>

#include "env/cpu_allocator.h"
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

TEST(PagePools, ReuseSmallBlocksWholeAndKeepOnlySoMany) {
  PagePool pool;
  void* first = pool.take(PagePool::kSmallest);
  pool.give_back(first);
  EXPECT_EQ(pool.take(PagePool::kSmallest), first);
  pool.give_back(first);
  for (size_t pages = 1; pages <= 300; ++pages) {
    pool.give_back(pool.take(PagePool::kSmallest + pages * 4096));
  }
  EXPECT_LT(pool.spare_bytes(), 33 * kGranule);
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
