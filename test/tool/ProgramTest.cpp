#include "rewrites/program/Program.h"

#include <gmock/gmock.h>

namespace mezzo {
namespace {

FileFacts sourceDefining(const std::string &Path, const std::string &Name) {
  FileFacts File;
  File.MainFile = Path;
  File.Functions.emplace_back().Id = Name;
  if (Name == "main") {
    File.Functions.back().Role = FunctionRole::Main;
    File.Undefined = {"train"};
  }
  return File;
}

TEST(Program, TakesTheNearestDefinitionInAnyOrderOfReading) {
  std::vector<FileFacts> Files{sourceDefining("/a/main.cpp", "main"),
                               sourceDefining("/a/train.cpp", "train"),
                               sourceDefining("/b/fit.cpp", "train"),
                               sourceDefining("/b/main.cpp", "main"),
                               sourceDefining("/c/train.cpp", "train")};
  do {
    std::vector<std::string> Linked;
    for (const Program &Each : linkPrograms(Files, {}))
      for (const FileFacts *File : Each.Files)
        Linked.push_back(File->MainFile);
    ASSERT_THAT(Linked, testing::ElementsAre("/a/main.cpp", "/a/train.cpp",
                                             "/b/main.cpp", "/b/fit.cpp"));
  } while (std::next_permutation(Files.begin(), Files.end(),
                                 [](const auto &Left, const auto &Right) {
                                   return Left.MainFile < Right.MainFile;
                                 }));
}

} // namespace
} // namespace mezzo
