#include "rewrites/checks/CheckTable.h"

#include "clang-tidy/GlobList.h"
#include "rewrites/checks/Wording.h"

using namespace clang;

namespace mezzo {

template <Topic About, Finding (*Describe)(const Decision &, StringRef)>
static std::unique_ptr<PlannedCheck>
make(StringRef Name, tidy::ClangTidyContext *Context, FactCollector &Facts) {
  struct Check : PlannedCheck {
    using PlannedCheck::PlannedCheck;
    Topic topic() const override { return About; }
    Finding describeEdit(const Decision &Made,
                         StringRef Source) const override {
      return Describe(Made, Source);
    }
  };
  return std::make_unique<Check>(Name, Context, Facts);
}

bool CheckEntry::isEnabledBy(StringRef Globs) const {
  const tidy::GlobList Enabled(Globs);
  return Enabled.contains(Name) &&
         (!MustBeNamed ||
          llvm::any_of(Enabled.getItems(), [&](const auto &Glob) {
            return Glob.IsPositive && Glob.Text == Name;
          }));
}

ArrayRef<CheckEntry> checkTable() {
  static const CheckEntry Table[] = {
      {"mezzo-autocast-forward", make<Topic::Regions, describeAutocastForward>},
      {"mezzo-cast-input", make<Topic::Inputs, describeCastInput>},
      {"mezzo-checkpoint", make<Topic::Checkpoints, describeCheckpoint>},
      {"mezzo-constant-range", make<Topic::Constants, describeConstantRange>},
      {"mezzo-data-parallel", make<Topic::Ranks, describeDataParallel>,
       /*MustBeNamed=*/true},
      {"mezzo-dtype-mismatch", make<Topic::Mismatches, describeCastInput>},
      {"mezzo-factory-dtype", make<Topic::Factories, describeFactoryDtype>},
      {"mezzo-loss-precision", make<Topic::Losses, describeLossPrecision>},
      {"mezzo-raw-data-access", make<Topic::RawAccess, describeRawDataAccess>},
      {"mezzo-scale-backward", make<Topic::Scaling, describeScaleBackward>}};
  return Table;
}

} // namespace mezzo
