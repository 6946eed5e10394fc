#include "rewrites/checks/CheckTable.h"

#include "clang-tidy/GlobList.h"
#include "rewrites/checks/Describe.h"

using namespace clang;

namespace mezzo {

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
      {"mezzo-autocast-forward", CheckId::AutocastForward,
       describeAutocastForward},
      {"mezzo-cast-input", CheckId::CastInput, describeCastInput},
      {"mezzo-checkpoint", CheckId::Checkpoint, describeCheckpoint},
      {"mezzo-constant-range", CheckId::ConstantRange, describeConstantRange},
      {"mezzo-data-parallel", CheckId::DataParallel, describeDataParallel,
       /*MustBeNamed=*/true},
      {"mezzo-dtype-mismatch", CheckId::DtypeMismatch, describeDtypeMismatch},
      {"mezzo-factory-dtype", CheckId::FactoryDtype, describeFactoryDtype},
      {"mezzo-raw-data-access", CheckId::RawDataAccess, describeRawDataAccess},
      {"mezzo-scale-backward", CheckId::ScaleBackward, describeScaleBackward}};
  return Table;
}

const CheckEntry &checkFor(const Decision &Made) {
  return *llvm::find_if(checkTable(), [&](const CheckEntry &Entry) {
    return Entry.Id == Made.Check;
  });
}

} // namespace mezzo
