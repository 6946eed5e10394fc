// mezzo-factory-dtype makes tensors in a model follow its activations' type.
#include "rewrites/checks/Wording.h"

namespace mezzo {

Finding describeFactoryDtype(const Decision &Made, llvm::StringRef) {
  return describeCast(
      Made, /*Lowers=*/true,
      "this fp32 tensor promotes the activations that a 16-bit layer reads");
}

} // namespace mezzo
