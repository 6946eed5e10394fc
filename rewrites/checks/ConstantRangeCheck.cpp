// mezzo-constant-range protects masks and epsilons that fp16 cannot hold, such
// as -1e9 and 1e-8. A region widens an op that takes one, unless the op works
// in place, as `masked_fill_` does. There this check upcasts the nearest layer
// or product upstream. With explicit casts it also saturates fp32 masks that
// meet 16-bit values.
//
// Finds:   matchers/sites/Hazards.cpp: inPlaceReasonOf
//          matchers/torch/TensorOps.cpp: hasNumberOutsideFp16
// Decides: rewrites/plan/Fp32Needs.cpp: planUpcasts
//          rewrites/plan/CastTracer.cpp: saturate
#include "rewrites/checks/Describe.h"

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
