#include "rewrites/edits/PortableEdits.h"

#include "llvm/ADT/StringExtras.h"

#include <gtest/gtest.h>

#include <random>

namespace mezzo {
namespace {

TEST(PortableEdits, MakingThemTwiceIsLikeMakingThemOnce) {
  std::mt19937 Random(1);
  const std::string Source = "abcdefgh";
  for (int Round = 0; Round < 2000; ++Round) {
    Edits Sorted;
    for (unsigned At = Random() % 4; At <= Source.size(); At += Random() % 4) {
      const unsigned End = std::min<unsigned>(At + Random() % 2, Source.size());
      Sorted.push_back(
          {At, End, std::string(Random() % 3, "VWXYZ"[Random() % 5])});
      At = End;
    }
    const Edits Repeatable = makeRepeatable(Sorted, Source);
    clang::tooling::Replacements Twice = toReplacements("a.cpp", Repeatable);
    for (const auto &Again : toReplacements("a.cpp", Repeatable))
      ASSERT_EQ(toString(Twice.add(Again)), "");
    ASSERT_EQ(applyEdits(Source, toEdits(Twice)), applyEdits(Source, Sorted));
  }
}

TEST(PortableEdits, TakeInNoByteThatYamlCannotCarry) {
  const std::string Source = "(\xC3\xA9)";
  const Edits Repeatable = makeRepeatable({{1, 1, "f("}}, Source);
  ASSERT_EQ(Repeatable.size(), 1U);
  EXPECT_TRUE(llvm::isASCII(Repeatable[0].Text));
  EXPECT_EQ(applyEdits(Source, Repeatable), "(f(\xC3\xA9)");
}

} // namespace
} // namespace mezzo
