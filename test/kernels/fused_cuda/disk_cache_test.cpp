#include "cuda/fused/disk_cache.h"

#include <gtest/gtest.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

#include "fused_cuda/scratch_folder.h"

namespace mezzo::kernels::test {
namespace {

namespace fs = std::filesystem;
using fused::gpu::DiskCache;

class DiskCacheTest : public testing::Test {
 protected:
  std::vector<fs::path> files() const { return {fs::directory_iterator(folder), {}}; }

  /// A file system's clock may be too coarse to tell two steps of a test apart.
  void let_time_pass() const {
    for (const fs::path& file : files()) {
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(1));
    }
  }

  const ScratchFolder scratch;
  const std::string folder = scratch.path() + "/new/kernels";
  const std::string image = std::string(500, '\0') + std::string(500, 'x');
  const DiskCache cache{folder, 3500};
};

TEST_F(DiskCacheTest, FindsWhatAnotherRunStored) {
  EXPECT_EQ(cache.find("key"), std::nullopt);
  cache.store("key", image);
  EXPECT_EQ(DiskCache(folder, 3500).find("key"), image);
  EXPECT_EQ(cache.find("another key"), std::nullopt);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
}

TEST_F(DiskCacheTest, ADamagedEntryIsAbsentUntilItIsStoredAgain) {
  cache.store("key", image);
  const fs::path file = files().at(0);
  const auto expect_repair = [&] {
    EXPECT_EQ(cache.find("key"), std::nullopt);
    cache.store("key", image);
    EXPECT_EQ(cache.find("key"), image);
  };
  for (const int size : {0, 10, 32, 1031, 1033, 1 << 20}) {
    fs::resize_file(file, size);
    expect_repair();
  }
  for (const int place : {0, 700}) {
    std::fstream(file).seekp(place).put('?');
    expect_repair();
  }
  fs::remove(file);
  cache.store("another key", image);
  fs::rename(files().at(0), file);
  expect_repair();
}

TEST_F(DiskCacheTest, TheLeastRecentlyUsedGoFirst) {
  for (const char* key : {"a", "b", "c"}) {
    cache.store(key, image);
    let_time_pass();
  }
  EXPECT_TRUE(cache.find("a"));
  cache.store("d", image);
  cache.store("too large", std::string(4000, 'x'));
  EXPECT_FALSE(cache.find("b"));
  for (const char* key : {"a", "c", "d"}) EXPECT_TRUE(cache.find(key)) << key;
  EXPECT_EQ(files().size(), 3);
}

TEST_F(DiskCacheTest, EvictsWhatAKilledRunLeftAndNothingOfOthers) {
  cache.store("a", image);
  const std::string left = files().at(0).string() + ".123456";
  const std::vector<std::string> others = {folder + "/notes", folder + "/../llvmcache-1"};
  for (const std::string& file : {left, others[0], others[1]}) std::ofstream(file) << image;
  let_time_pass();
  for (const char* key : {"b", "c", "d"}) cache.store(key, image);
  EXPECT_FALSE(fs::exists(left));
  for (const std::string& file : others) EXPECT_TRUE(fs::exists(file)) << file;
}

TEST_F(DiskCacheTest, AFolderThatCannotBeWrittenTurnsItOff) {
  // Permissions would not stop root.
  std::ofstream(scratch.path() + "/new") << "a file";
  for (const DiskCache& off : {cache, DiskCache("", 3500)}) {
    off.store("key", image);
    EXPECT_EQ(off.find("key"), std::nullopt);
  }
}

TEST_F(DiskCacheTest, ParallelRunsNeverSeeHalfAnEntry) {
  const DiskCache shared(folder, 1 << 20);
  const std::string large(50000, 'x');
  std::array<std::thread, 4> runs;
  for (std::thread& run : runs) {
    run = std::thread([&] {
      for (int i = 0; i < 10; ++i) {
        shared.store("key", large);
        EXPECT_TRUE(shared.find("key") == large);
      }
    });
  }
  for (std::thread& run : runs) run.join();
  EXPECT_EQ(files().size(), 1);
}

TEST_F(DiskCacheTest, ItsFolderIsInsideTheTools) {
  const auto print_folders = [] {
    setenv("HOME", "/home", 1);
    setenv("XDG_CACHE_HOME", "/caches", 1);
    setenv("MEZZO_CACHE_DIR", "/own", 1);
    for (const char* name : {"MEZZO_CACHE_DIR", "XDG_CACHE_HOME", "HOME"}) {
      std::fprintf(stderr, "%s ", DiskCache::default_folder().c_str());
      unsetenv(name);
    }
    std::_Exit(0);
  };
  EXPECT_EXIT(print_folders(), testing::ExitedWithCode(0),
              "^/own/kernels /caches/mezzo-tidy/kernels /home/.cache/mezzo-tidy/kernels $");
}

}  // namespace
}  // namespace mezzo::kernels::test
