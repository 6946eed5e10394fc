#include "rewrites/checks/CheckTable.h"

#include "clang-tidy/GlobList.h"
#include "rewrites/checks/Wording.h"

using namespace clang;

namespace mezzo {

template <CheckId Check, Finding (*Describe)(const Decision &, StringRef)>
static std::unique_ptr<PlannedCheck>
make(StringRef Name, tidy::ClangTidyContext *Context, FactCollector &Facts) {
  struct Named : PlannedCheck {
    using PlannedCheck::PlannedCheck;
    CheckId id() const override { return Check; }
    Finding describeEdit(const Decision &Made,
                         StringRef Source) const override {
      return Describe(Made, Source);
    }
  };
  return std::make_unique<Named>(Name, Context, Facts);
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
      {"mezzo-autocast-forward",
       make<CheckId::AutocastForward, describeAutocastForward>},
      {"mezzo-cast-input", make<CheckId::CastInput, describeCastInput>},
      {"mezzo-checkpoint", make<CheckId::Checkpoint, describeCheckpoint>},
      {"mezzo-constant-range",
       make<CheckId::ConstantRange, describeConstantRange>},
      {"mezzo-data-parallel", make<CheckId::DataParallel, describeDataParallel>,
       /*MustBeNamed=*/true},
      {"mezzo-dtype-mismatch", make<CheckId::DtypeMismatch, describeCastInput>},
      {"mezzo-factory-dtype",
       make<CheckId::FactoryDtype, describeFactoryDtype>},
      {"mezzo-loss-precision",
       make<CheckId::LossPrecision, describeLossPrecision>},
      {"mezzo-raw-data-access",
       make<CheckId::RawDataAccess, describeRawDataAccess>},
      {"mezzo-scale-backward",
       make<CheckId::ScaleBackward, describeScaleBackward>}};
  return Table;
}

} // namespace mezzo
