#include "tool/output/FileWriter.h"

#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>

namespace mezzo {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class FileWriter : public testing::Test {
protected:
  void SetUp() override {
    fs::create_directory(Folder);
    std::ofstream(First) << "one";
    std::ofstream(Second) << "two";
  }
  void TearDown() override { fs::remove_all(Folder); }

  /// Every file in the folder, so that a stray temporary shows.
  std::multiset<std::string> contents() const {
    std::multiset<std::string> All;
    for (const auto &Entry : fs::directory_iterator(Folder)) {
      std::ifstream File(Entry.path());
      All.emplace(std::istreambuf_iterator<char>(File),
                  std::istreambuf_iterator<char>());
    }
    return All;
  }

  const fs::path Folder = fs::path(testing::TempDir()) /
                          ("mezzo-writer-" + std::to_string(getpid()));
  const std::string First = Folder / "a.cpp", Second = Folder / "b.cpp";
};

TEST_F(FileWriter, ChangesAllFilesAndKeepsTheirModes) {
  fs::permissions(First, fs::perms(0750));
  EXPECT_EQ(toString(writeAll({{First, "one", "1"}, {Second, "two", "2"}})),
            "");
  EXPECT_THAT(contents(), testing::ElementsAre("1", "2"));
  EXPECT_EQ(fs::status(First).permissions(), fs::perms(0750));
}

TEST_F(FileWriter, AFileEditedMeanwhileStopsAll) {
  EXPECT_THAT(toString(writeAll({{First, "one", "1"}, {Second, "old", "2"}})),
              HasSubstr("b.cpp: it changed while"));
  EXPECT_THAT(contents(), testing::ElementsAre("one", "two"));
}

TEST_F(FileWriter, AWriteThatDoesNotFitStopsAll) {
  rlimit Usual{};
  getrlimit(RLIMIT_FSIZE, &Usual);
  const rlimit Small{64, Usual.rlim_max};
  // LLVM installs its handlers at its first write, so ours must come after.
  ASSERT_EQ(toString(writeAll({{First, "one", "one"}})), "");
  const auto UsualHandler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &Small);
  const std::string Message = toString(
      writeAll({{First, "one", "1"}, {Second, "two", std::string(100, '2')}}));
  setrlimit(RLIMIT_FSIZE, &Usual);
  std::signal(SIGXFSZ, UsualHandler);
  EXPECT_THAT(Message, HasSubstr("b.cpp: File too large"));
  EXPECT_THAT(contents(), testing::ElementsAre("one", "two"));
}

} // namespace
} // namespace mezzo
