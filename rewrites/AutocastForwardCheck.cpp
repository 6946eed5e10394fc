#include "rewrites/AutocastForwardCheck.h"

namespace mezzo {

Finding AutocastForwardCheck::describeEdit(const Decision &Made,
                                           llvm::StringRef) const {
  const Site &Subject = *Made.Subject;
  if (Made.What == Action::KeepProduct)
    return {
        &Made,
        Subject.WantsFp32
            ? "this product of positions or of an explicit upcast would run "
              "in 16 bits; wrap it in 'mezzo::fp32'"
            : "this product prepares the model's input, and would move into "
              "its region; wrap it in 'mezzo::fp32'",
        wrapInLambda(Subject, "mezzo::fp32")};
  return {&Made,
          "this call of '" + Subject.Name +
              "' can run in 16 bits; wrap it in 'mezzo::autocast'",
          wrapInLambda(Subject, "mezzo::autocast")};
}

} // namespace mezzo
