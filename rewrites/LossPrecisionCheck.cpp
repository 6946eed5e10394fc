#include "rewrites/LossPrecisionCheck.h"

namespace mezzo {

Finding LossPrecisionCheck::describeEdit(const Decision &Made,
                                         llvm::StringRef) const {
  const Site &Subject = *Made.Subject;
  if (Made.What == Action::ReturnToRegion)
    return {&Made,
            "this part of the model is inside an fp32 loss; wrap it in "
            "'mezzo::autocast'",
            wrapInLambda(Subject, "mezzo::autocast")};
  return {&Made,
          std::string(Made.What == Action::KeepLoss ? "this loss"
                                                    : "this term of a loss") +
              " is computed in a 16-bit region; wrap it in 'mezzo::fp32'",
          wrapInLambda(Subject, "mezzo::fp32")};
}

} // namespace mezzo
