#include <set>
#include <thread>

#include "store_faults.h"
#include "store_fixture.h"

namespace mezzo::test::store {
namespace {

/// The parameter is the tag of the save that goes wrong. "old" is there already, except for
/// "first".
class StoreCrash : public InScratchFolder, public testing::WithParamInterface<std::string> {
 protected:
  void start_over() {
    const FaultyDisk no_fsync;
    fs::remove_all(folder);
    if (is_first()) return;
    old_job.save(folder, "old");
    write_file(folder / "old" / "model.safetensors", "the user's");
    write_file(folder / "old.tmp" / "notes", "the user's");
  }

  void save_new() const { new_job.save(folder, GetParam()); }
  static bool is_first() { return GetParam() == "first"; }

  std::vector<FaultyDisk::Call> calls_of_a_save() {
    start_over();
    const FaultyDisk disk;
    save_new();
    return disk.calls;
  }

  /// Which job a program would resume from: "old", "new" or "none".
  std::string survivor(const std::string& tag = "") {
    if (!has_checkpoint(folder)) return "none";
    reader.load(folder, tag);
    const std::string bits = bits_of_job(reader);
    if (bits == old_bits) return "old";
    return bits == new_bits ? "new" : "a mixture";
  }

  void expect_next_save_to_clean_up() {
    {
      const FaultyDisk no_fsync;
      new_job.save(folder, "next");
    }
    EXPECT_FALSE(fs::exists(folder / ".mezzo-saving"));
    if (is_first()) return;
    EXPECT_EQ(tree_of(folder / "old").size(), 4U);
    EXPECT_EQ(read_file(folder / "old" / "model.safetensors"), "the user's");
    EXPECT_EQ(read_file(folder / "old.tmp" / "notes"), "the user's");
    EXPECT_THAT(survivor("old"), testing::AnyOf("old", GetParam() == "old" ? "new" : "old"));
  }

  static std::string bits_of_job(const Job& job) {
    return job.weight_bits() + job.optimizer_bits() + job.session_bits();
  }

  Job old_job = small_job(1), new_job = small_job(2), reader = small_job(3);
  const std::string old_bits = bits_of_job(old_job), new_bits = bits_of_job(new_job);
};
INSTANTIATE_TEST_SUITE_P(, StoreCrash, testing::Values("first", "new", "old"),
                         [](const auto& instance) { return instance.param; });

TEST_P(StoreCrash, KilledAtEveryCall) {
  const size_t calls = calls_of_a_save().size();
  ASSERT_GE(calls, 100U);
  std::vector<std::string> survivors;
  for (size_t call = 0; call < calls; ++call) {
    SCOPED_TRACE(call);
    start_over();
    ASSERT_TRUE(is_killed_at(call, [&] { save_new(); }));
    const std::string found = survivor();
    if (survivors.empty() || survivors.back() != found) survivors.push_back(found);
    expect_next_save_to_clean_up();
  }
  EXPECT_THAT(survivors, testing::ElementsAre(is_first() ? "none" : "old", "new"));
}

TEST_P(StoreCrash, FullDiskOrOneErrorAtEveryCall) {
  const std::vector<FaultyDisk::Call> calls = calls_of_a_save();
  for (size_t call = 0; call < calls.size(); ++call) {
    const bool is_write = calls[call].name == "write";
    for (const Fault fault : {Fault::disk_fills, Fault::one_error}) {
      if (is_write && fault == Fault::one_error && calls[call - 1].name == "write") continue;
      SCOPED_TRACE(c10::str(calls[call].name, " ", calls[call].path, ", call ", call));
      start_over();
      const auto before = tree_of(scratch.path);
      const std::string refusal = refusal_of([&] {
        const FaultyDisk disk(fault, call);
        save_new();
      });
      if (is_write) {
        EXPECT_THAT(refusal, HasSubstr(fault == Fault::disk_fills ? "No space" : "output error"));
        EXPECT_TRUE(is_first() ? fs::is_empty(folder) : tree_of(scratch.path) == before);
      }
      const char* earlier = is_first() ? "none" : "old";
      EXPECT_THAT(survivor(), testing::AnyOf("new", refusal == "(not refused)" ? "new" : earlier));
      if (!is_write) expect_next_save_to_clean_up();
    }
  }
}

// A killed process loses nothing that it has written, but a machine without power does.
TEST_P(StoreCrash, SyncsBeforeAndAfterItCommits) {
  std::set<std::string> unsynced;
  int commits = 0;
  for (const auto& [name, path] : calls_of_a_save()) {
    const fs::path target = fs::weakly_canonical(path);
    if (name == "write") unsynced.insert(target);
    if (name == "fsync") unsynced.erase(target);
    if (name != "rename") continue;
    if (target.extension() != ".safetensors") {
      ++commits;
      EXPECT_THAT(unsynced, testing::IsEmpty()) << target;
    }
    // A file that is moved out of the draft needs no name there.
    if (GetParam() != "old" || target.parent_path().filename() != "checkpoint") {
      unsynced.insert(target.parent_path());
    }
  }
  EXPECT_EQ(commits, 2);
  EXPECT_THAT(unsynced, testing::IsEmpty());
}

TEST_P(StoreCrash, SavesAndLoadsTakeTurns) {
  start_over();
  save_new();
  const auto save_often = [&](const Job* job) {
    const FaultyDisk no_fsync;
    for (int i = 0; i < 10; ++i) EXPECT_NO_THROW(job->save(folder, GetParam()));
  };
  std::thread one(save_often, &old_job), other(save_often, &new_job);
  for (int i = 0; i < 20; ++i) {
    std::string found;
    EXPECT_NO_THROW(found = survivor());
    EXPECT_THAT(found, testing::AnyOf("old", "new"));
  }
  one.join();
  other.join();
}

using StoreExport = InScratchFolder;

TEST_F(StoreExport, LeavesTheOldFileOrTheNew) {
  const auto model = module_with({{"w", torch::randn(64)}});
  for (const char* name : {"model.pt", "model.safetensors"}) {
    const fs::path path = folder / name;
    const auto export_model = [&] {
      detail::checkpoint::export_weights(test_context(), *model, path);
    };
    const auto tree_with = [&](const std::string& bytes) {
      return std::map<std::string, std::string>{{name, bytes}};
    };
    fs::remove_all(folder);
    write_file(path, "old");
    std::vector<FaultyDisk::Call> calls;
    {
      const FaultyDisk disk;
      export_model();
      calls = disk.calls;
    }
    ASSERT_EQ(calls.at(calls.size() - 2).name, "rename");
    write_file(path, "old");
    for (size_t call = 1; call + 1 < calls.size(); call += 1 + call / 8) {
      SCOPED_TRACE(c10::str(name, " ", call));
      ASSERT_TRUE(is_killed_at(call, export_model));
      EXPECT_EQ(read_file(path), "old");
      const FaultyDisk disk(Fault::disk_fills, call);
      EXPECT_THAT(refusal_of(export_model), HasSubstr("No space"));
      EXPECT_EQ(tree_of(folder), tree_with("old"));
    }
  }
}

}  // namespace
}  // namespace mezzo::test::store
