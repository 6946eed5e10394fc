#include "matchers/facts/FactsYaml.h"
#include "rewrites/plan/Plan.h"

#include <gtest/gtest.h>

namespace mezzo {
namespace {

FileFacts fileWith(const std::string &Path, Function Defined) {
  FileFacts Facts;
  Facts.MainFile = Path;
  Facts.Sources = {{Path, ~uint64_t{0}}};
  Facts.Functions = {std::move(Defined)};
  return Facts;
}

Site siteAt(const std::string &Path, unsigned Begin, SiteKind Kind) {
  Site Made;
  Made.Kind = Kind;
  Made.Where = {Path, Begin, Begin + 5};
  return Made;
}

TEST(FactsYaml, StoredFactsMakeTheSamePlan) {
  const std::string Main = "/my café/main: a.cpp", Other = "/update.cpp";
  Function Entry, Update;
  Entry.Id = "c:@F@main#";
  Entry.Role = FunctionRole::Main;
  Entry.Sites = {siteAt(Main, 0, SiteKind::Layer),
                 siteAt(Main, 10, SiteKind::Backward),
                 siteAt(Main, 20, SiteKind::Call)};
  Entry.Sites[0].Bindings = {"x", "y"};
  Entry.Sites[2].Callee = Update.Id = "c:@F@update#";
  Update.Sites = {siteAt(Other, 0, SiteKind::Step)};
  std::vector<FileFacts> Files{fileWith(Main, Entry), fileWith(Other, Update)};
  Files[0].Undefined = {Update.Id};

  for (FileFacts &File : Files) {
    const std::string Stored = toYaml(File);
    File = llvm::cantFail(factsFromYaml(Stored));
    EXPECT_EQ(toYaml(File), Stored);
  }
  PlanRequest Request;
  Request.Sources = {Main, Other};
  const Plan Planned = makePlan(Files, Request);
  ASSERT_EQ(Planned.Decisions.size(), 3U);
  EXPECT_EQ(Planned.Decisions[0].What, Action::OpenRegion);
  EXPECT_EQ(Planned.Decisions[0].Subject->Bindings, Entry.Sites[0].Bindings);
  EXPECT_EQ(Planned.Decisions[1].What, Action::ConvertBackward);
  EXPECT_EQ(Planned.Decisions[2].What, Action::ConvertStep);
}

TEST(FactsYaml, IncompleteFactsAreRefused) {
  EXPECT_TRUE(llvm::errorToBool(factsFromYaml("MainFile: a.cpp").takeError()));
}

} // namespace
} // namespace mezzo
