// mezzo-constant-range protects masks and epsilons that the op rules cannot.
#include "rewrites/checks/Wording.h"

namespace mezzo {

Finding describeConstantRange(const Decision &Made, llvm::StringRef Source) {
  if (Made.What == Action::SaturateMask)
    return {&Made,
            "a large mask would become infinite in fp16; wrap it in "
            "'mezzo::saturate'",
            wrapInCall(*Made.Subject, "mezzo::saturate")};
  return describeUpcast(Made, Source,
                        "it is changed in place in a way that needs fp32");
}

} // namespace mezzo
