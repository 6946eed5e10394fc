// mezzo-autocast-forward wraps the outermost calls of a model in regions. If
// such a call runs code that needs fp32, it tries the layers inside instead.
// Products that must be exact get fp32 islands, and values that outlive the
// region are upcast.
//
// Finds:   matchers/sites/LibraryCalls.cpp: recordModelCall
// Decides: rewrites/plan/RegionPlanner.cpp: planEntry
//          rewrites/plan/ExactProducts.cpp: ExactProducts
//          rewrites/plan/Fp32Needs.cpp: hazardIn, planUpcasts
//          rewrites/plan/OwnSwitchPlanner.cpp: planOwnSwitches
#include "rewrites/checks/Describe.h"

namespace mezzo {

Finding describeAutocastForward(const Decision &Made, llvm::StringRef Source) {
  const Site &Subject = *Made.Subject;
  const std::string Call = "this call of '" + Subject.calleeName() + "' ";
  switch (Made.What) {
  case Action::OpenRegion:
    return {&Made,
            (Made.Reason.empty() ? Call + "can run in 16 bits" : Made.Reason) +
                "; wrap it in 'mezzo::autocast'",
            wrapInRegion(Subject, "mezzo::autocast")};
  case Action::KeepProduct:
    return {&Made, Call + Made.Reason + "; wrap it in 'mezzo::fp32'",
            wrapInRegion(Subject, "mezzo::fp32")};
  case Action::KeepFunction:
    return {&Made,
            "'" + Subject.get<site::Fp32Function>().Name +
                "' is annotated 'mezzo: fp32', but a region calls it; give it "
                "a 'mezzo::Fp32Guard'",
            {insertStatement(Subject.get<site::Fp32Function>().Insertion,
                             "const mezzo::Fp32Guard stay_in_fp32;", Source)}};
  case Action::ConvertSwitch: {
    const std::string Function =
        "mezzo::" + Subject.get<site::AutocastSwitch>().MezzoFunction;
    return {&Made,
            "mezzo's regions take the place of LibTorch's autocast; call '" +
                Function + "'",
            {replace(Subject, Function)}};
  }
  case Action::ConvertExclusion:
    return {&Made,
            "this guard turns autocast off, but not mezzo's regions; wrap its "
            "keys in 'mezzo::fp32_keys'",
            wrapInCall(Subject, "mezzo::fp32_keys")};
  case Action::ReturnToRegion:
    return describeReturnToRegion(Made);
  default:
    return describeUpcast(Made, Source, "it outlives the region");
  }
}

} // namespace mezzo
