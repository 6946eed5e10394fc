// mezzo-autocast-forward wraps the outermost entries into a model in regions.
#include "rewrites/checks/Wording.h"

namespace mezzo {

Finding describeAutocastForward(const Decision &Made, llvm::StringRef Source) {
  const Site &Subject = *Made.Subject;
  const std::string Call = "this call of '" + Subject.calleeName() + "' ";
  switch (Made.What) {
  case Action::OpenRegion:
    return {&Made,
            (Made.Reason.empty() ? Call + "can run in 16 bits" : Made.Reason) +
                "; wrap it in 'mezzo::autocast'",
            wrapInLambda(Subject, "mezzo::autocast")};
  case Action::KeepProduct:
    return {&Made, Call + Made.Reason + "; wrap it in 'mezzo::fp32'",
            wrapInLambda(Subject, "mezzo::fp32")};
  case Action::KeepFunction:
    return {&Made,
            "'" + Subject.get<site::Fp32Function>().Name +
                "' is annotated 'mezzo: fp32', but a region calls it; give it "
                "a 'mezzo::Fp32Guard'",
            {insertStatement(Subject.get<site::Fp32Function>().Insertion,
                             "const mezzo::Fp32Guard stay_in_fp32;", Source)}};
  case Action::ReturnToRegion:
    return describeReturnToRegion(Made);
  default:
    return describeUpcast(Made, Source, "it outlives the region");
  }
}

} // namespace mezzo
