#include "rewrites/edits/RuntimeNamespace.h"

#include <gtest/gtest.h>

namespace mezzo {
namespace {

TEST(RuntimeNamespace, DeclarationsHideIt) {
  for (const char *Source :
       {"namespace app { namespace mezzo {} }", "namespace app::mezzo::io {}",
        "struct A { struct mezzo {}; };", "void f() { namespace mezzo = std; }",
        "template <class mezzo> void f();", "void f() { using mezzo = int; }"})
    EXPECT_TRUE(declaresRuntimeName(Source)) << Source;
}

TEST(RuntimeNamespace, UsesDoNot) {
  for (const char *Source :
       {"#include <mezzo/mezzo.h>\n", "using namespace mezzo;",
        "using namespace ::mezzo;", "void f() { mezzo::step(o); }",
        "int a; // namespace mezzo {", "auto s = \"struct mezzo {};\";",
        "struct mezzotint {};"})
    EXPECT_FALSE(declaresRuntimeName(Source)) << Source;
}

} // namespace
} // namespace mezzo
