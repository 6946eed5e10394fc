#include "rewrites/checks/Describe.h"

using namespace llvm;

namespace mezzo {

Finding describeUpcast(const Decision &Made, StringRef Source, StringRef Need) {
  const Site &Subject = *Made.Subject;
  if (Made.What == Action::UpcastResult)
    return {&Made,
            "this result is 16-bit, but " + Need.str() +
                "; wrap it in 'mezzo::upcast'",
            wrapInCall(Subject, "mezzo::upcast")};
  // The parameter may be const, so a local takes over its name.
  const auto &Parameter = Subject.get<site::Argument>();
  const std::string Given = "given_" + Parameter.Name;
  return {&Made,
          "'" + Parameter.Name + "' may be 16-bit, but " + Need.str() +
              "; pass it through 'mezzo::upcast'",
          {replace(Subject, Given),
           insertStatement(Parameter.Insertion,
                           "auto " + Parameter.Name + " = mezzo::upcast(" +
                               Given + ");",
                           Source)}};
}

Finding describeFileUse(const Decision &Made) {
  const Site &Subject = *Made.Subject;
  if (Made.What == Action::SaveOnOneRank)
    return {&Made, "every rank would write this checkpoint; call 'mezzo::save'",
            redirectCall(Subject, "mezzo::save")};
  const auto &Use = Subject.get<site::FileUse>();
  const std::string Function = "mezzo::once::" + Use.MezzoFunction;
  const std::string Why = Use.Effect == FileEffect::Reads
                              ? "another rank may still be writing this file; "
                              : "every rank would change this file; ";
  if (Use.IsPath)
    return {&Made, Why + "wrap it in '" + Function + "'",
            wrapInCall(Subject, Function)};
  return {&Made, Why + "call '" + Function + "'", {replace(Subject, Function)}};
}

Finding describeReturnToRegion(const Decision &Made) {
  return {&Made,
          "this part of the model is inside an fp32 island; wrap it in "
          "'mezzo::autocast'",
          wrapInRegion(*Made.Subject, "mezzo::autocast")};
}

Finding describeCast(const Decision &Made, bool Lowers,
                     const std::string &Why) {
  const bool FollowsRun = Made.Dtype.empty();
  const std::string Function = !FollowsRun ? "mezzo::cast"
                               : Lowers    ? "mezzo::lower"
                                           : "mezzo::upcast";
  return {&Made, Why + "; wrap it in '" + Function + "'",
          wrapInCall(
              *Made.Subject, Function,
              FollowsRun ? "" : "torch::k" + (Lowers ? Made.Dtype : "Float"))};
}

} // namespace mezzo
