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

Site siteAt(const std::string &Path, unsigned Begin, site::Kind Kind) {
  Site Made;
  Made.Kind = std::move(Kind);
  Made.Where = {Path, Begin, Begin + 5};
  return Made;
}

TEST(FactsYaml, StoredFactsMakeTheSamePlan) {
  const std::string Main = "/my café/main: a.cpp", Other = "/update.cpp";
  Function Entry, Update;
  Entry.Id = "c:@F@main#";
  Entry.Role = FunctionRole::Main;
  Entry.Sites = {siteAt(Main, 0, site::Layer()),
                 siteAt(Main, 10, site::Backward()),
                 siteAt(Main, 20, site::Call())};
  Entry.Sites[0].get<site::Layer>().AvoidsLambda = true;
  Entry.Sites[2].get<site::Call>().FunctionId = Update.Id = "c:@F@update#";
  Update.Sites = {siteAt(Other, 0, site::Step())};
  std::vector<FileFacts> Files{fileWith(Main, Entry), fileWith(Other, Update)};
  Files[0].Undefined = {Update.Id};

  for (FileFacts &File : Files) {
    const std::string Stored = toYaml(File);
    File = llvm::cantFail(factsFromYaml(Stored));
    EXPECT_EQ(toYaml(File), Stored);
  }
  PlanRequest Request;
  Request.Sources = {Main, Other};
  Request.Wanted.Enabled = {CheckId::AutocastForward, CheckId::ScaleBackward};
  const Plan Planned = makePlan(Files, Request);
  ASSERT_EQ(Planned.Decisions.size(), 3U);
  EXPECT_EQ(Planned.Decisions[0].What, Action::OpenRegion);
  EXPECT_TRUE(Planned.Decisions[0].Subject->get<site::Layer>().AvoidsLambda);
  EXPECT_EQ(Planned.Decisions[1].What, Action::ConvertBackward);
  EXPECT_EQ(Planned.Decisions[2].What, Action::ConvertStep);
}

TEST(FactsYaml, AnUnknownKindOfSiteIsRefused) {
  Function Defined;
  Defined.Sites = {siteAt("a.cpp", 0, site::Step())};
  std::string Stored = toYaml(fileWith("a.cpp", Defined));
  Stored.replace(Stored.find("Step"), 4, "Leap");
  EXPECT_TRUE(llvm::errorToBool(factsFromYaml(Stored).takeError()));
}

TEST(FactsYaml, IncompleteFactsAreRefused) {
  EXPECT_TRUE(llvm::errorToBool(factsFromYaml("MainFile: a.cpp").takeError()));
}

} // namespace
} // namespace mezzo
