#include "rewrites/edits/RuntimeInclude.h"
#include "tool/output/UnifiedDiff.h"

#include <gtest/gtest.h>

namespace mezzo {
namespace {

/// The include, shown as `@`, for a first use at `USE`.
std::string withInclude(llvm::StringRef Source) {
  std::optional<Edit> Include = includeRuntime(Source, Source.find("USE"));
  if (!Include)
    return Source.str();
  Include->Text.replace(0, llvm::StringRef("#include <mezzo/mezzo.h>").size(),
                        "@");
  return applyEdits(Source, *Include);
}

TEST(RuntimeInclude, GoesBesideLibTorchOrTheSystemHeaders) {
  EXPECT_EQ(withInclude("#include <a>\n#include <torch/torch.h>\nUSE"),
            "#include <a>\n@\n#include <torch/torch.h>\nUSE");
  EXPECT_EQ(withInclude("#include \"pch.h\"\n  # include <a>\nUSE"),
            "#include \"pch.h\"\n@\n  # include <a>\nUSE");
  EXPECT_EQ(withInclude("#include \"pch.h\"\r\nUSE\r\n#include <late>"),
            "#include \"pch.h\"\r\n@\r\nUSE\r\n#include <late>");
}

TEST(RuntimeInclude, StaysOutOfSightOfC) {
  EXPECT_EQ(withInclude("#include <c.h>\n#ifdef __cplusplus\n#include "
                        "<torch/a.h>\nUSE\n#endif"),
            "#include <c.h>\n#ifdef __cplusplus\n@\n#include "
            "<torch/a.h>\nUSE\n#endif");
  EXPECT_EQ(withInclude("#if defined(__cplusplus)\nUSE\n#endif"),
            "#if defined(__cplusplus)\n@\n\nUSE\n#endif");
  EXPECT_EQ(withInclude("#ifdef __cplusplus\n#include <a>\n#else\n#include "
                        "<b>\n#endif\n#include <c>\nUSE"),
            "#ifdef __cplusplus\n#include <a>\n#else\n#include "
            "<b>\n#endif\n@\n#include <c>\nUSE");
  const char *Done =
      "#include <mezzo/mezzo.h>\n#ifdef __cplusplus\nUSE\n#endif";
  EXPECT_EQ(withInclude(Done), Done);
}

TEST(RuntimeInclude, AvoidsBranchesBracesAndComments) {
  EXPECT_EQ(withInclude("#ifdef A\n#include <torch/a.h>\n#endif\nUSE"),
            "@\n\n#ifdef A\n#include <torch/a.h>\n#endif\nUSE");
  EXPECT_EQ(withInclude("extern \"C\" {\n#include <c.h>\n}\nUSE"),
            "@\n\nextern \"C\" {\n#include <c.h>\n}\nUSE");
  EXPECT_EQ(withInclude("/*\n#include <mezzo/mezzo.h>\n*/\n#pragma once\nUSE"),
            "/*\n#include <mezzo/mezzo.h>\n*/\n#pragma once\n@\n\nUSE");
}

TEST(RuntimeInclude, StaysInsideTheGuardAndAfterAByteOrderMark) {
  EXPECT_EQ(withInclude("#ifndef G\n#define G\n#include <a>\nUSE\n#endif"),
            "#ifndef G\n#define G\n@\n#include <a>\nUSE\n#endif");
  EXPECT_EQ(withInclude("\xEF\xBB\xBF#include <a>\nUSE"),
            "\xEF\xBB\xBF@\n#include <a>\nUSE");
}

TEST(RuntimeInclude, IsNotRepeated) {
  EXPECT_EQ(withInclude("#include <mezzo/mezzo.h>\nUSE"),
            "#include <mezzo/mezzo.h>\nUSE");
}

TEST(Edits, StatementsFollowTheFilesLayout) {
  const auto Insert = [](llvm::StringRef Source, char After,
                         Placement Position) {
    const auto Offset = static_cast<unsigned>(Source.find(After) + 1);
    return applyEdits(
        Source, insertStatement({Offset, Offset - 1, Position}, "x;", Source));
  };
  EXPECT_EQ(Insert("{\r\n\ta; // b\r\n}", ';', Placement::AfterStatement),
            "{\r\n\ta; // b\r\n\tx;\r\n}");
  EXPECT_EQ(Insert("{ a; b; }", ';', Placement::AfterStatement),
            "{ a; x; b; }");
  EXPECT_EQ(Insert("f() {}", '{', Placement::AfterBrace), "f() { x; }");
  EXPECT_EQ(Insert(" f() {\n }", '{', Placement::AfterBrace),
            " f() {\n   x;\n }");
}

TEST(Edits, WrapsThatShareAnEndNest) {
  Site Outer, Left, Right;
  Outer.Where = {"", 0, 3};
  Left.Where = {"", 0, 1};
  Right.Where = {"", 2, 3};
  Edits All;
  for (const auto &[Wrapped, Name] :
       {std::pair(Left, "l"), {Outer, "o"}, {Right, "r"}})
    for (const Edit &Each : wrapInRegion(Wrapped, Name))
      All.push_back(Each);
  sortEdits(All);
  EXPECT_EQ(applyEdits("a+b", All),
            "o([&] { return l([&] { return a; })+r([&] { return b; }); })");
}

TEST(UnifiedDiff, SplitsHunksAndMarksAMissingNewline) {
  const llvm::StringRef Source = "a\nb\nc\nd\ne\nf\ng\nh\ni\nj";
  EXPECT_EQ(unifiedDiff("x.cpp", Source, {{0, 0, "new\n"}, {18, 19, "J"}}),
            "--- a/x.cpp\n+++ b/x.cpp\n"
            "@@ -1,3 +1,4 @@\n+new\n a\n b\n c\n"
            "@@ -7,4 +8,4 @@\n g\n h\n i\n-j\n\\ No newline at end of file\n"
            "+J\n\\ No newline at end of file\n");
}

} // namespace
} // namespace mezzo
