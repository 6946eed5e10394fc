// mezzo-loss-precision keeps in fp32 the losses that are computed in a region.
#include "rewrites/checks/Wording.h"

namespace mezzo {

Finding describeLossPrecision(const Decision &Made, llvm::StringRef) {
  if (Made.What == Action::ReturnToRegion)
    return describeReturnToRegion(Made);
  return {&Made,
          std::string(Made.What == Action::KeepLoss ? "this loss"
                                                    : "this term of a loss") +
              " is computed in a 16-bit region; wrap it in 'mezzo::fp32'",
          wrapInLambda(*Made.Subject, "mezzo::fp32")};
}

} // namespace mezzo
