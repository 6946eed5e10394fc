#include "matchers/facts/Terms.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSet.h"

#include <gtest/gtest.h>

namespace mezzo {
namespace {

struct OpRow {
  llvm::StringRef Rule;
  OpKind Kind;
  std::vector<llvm::StringRef> Names;
};

#define MEZZO_OPS(Rule, Kind, ...) {#Rule, OpKind::Kind, {__VA_ARGS__}},
#define MEZZO_TOOL_OPS(Kind, ...) MEZZO_OPS(none, Kind, __VA_ARGS__)
const OpRow OpRows[] = {
#include "op_table/ops.def"
};

TEST(OpTable, HasEachNameOnce) {
  llvm::StringSet<> Seen;
  for (const OpRow &Row : OpRows)
    for (const llvm::StringRef Name : Row.Names)
      EXPECT_TRUE(Seen.insert(Name).second) << Name.str();
}

TEST(OpTable, TheToolExpectsEvery16BitResult) {
  for (const OpRow &Row : OpRows) {
    SCOPED_TRACE(Row.Names.front().str());
    EXPECT_TRUE(Row.Rule != "lower" || Row.Kind == OpKind::Product);
    const bool MayStay16Bit = llvm::is_contained<llvm::StringRef>(
        {"follow", "arithmetic", "untouched"}, Row.Rule);
    EXPECT_FALSE(MayStay16Bit && Row.Kind != OpKind::Other &&
                 needsFp32(Row.Kind));
  }
}

} // namespace
} // namespace mezzo
