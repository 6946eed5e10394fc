#include "rewrites/CheckTable.h"

#include "rewrites/AutocastForwardCheck.h"
#include "rewrites/LossPrecisionCheck.h"
#include "rewrites/ScaleBackwardCheck.h"

using namespace clang;

namespace mezzo {

template <class Check>
static std::unique_ptr<PlannedCheck>
make(StringRef Name, tidy::ClangTidyContext *Context, FactCollector &Facts) {
  return std::make_unique<Check>(Name, Context, Facts);
}

ArrayRef<CheckEntry> checkTable() {
  static const CheckEntry Table[] = {
      {"mezzo-autocast-forward", make<AutocastForwardCheck>},
      {"mezzo-loss-precision", make<LossPrecisionCheck>},
      {"mezzo-scale-backward", make<ScaleBackwardCheck>}};
  return Table;
}

} // namespace mezzo
