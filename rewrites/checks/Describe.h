// Each check's messages and edits. The file with the check's name defines its
// function, states its rule and points to the code that applies it. `Source` is
// the text of the subject's file.
#pragma once

#include "rewrites/edits/Findings.h"

namespace mezzo {

Finding describeAutocastForward(const Decision &Made, llvm::StringRef Source);
Finding describeCastInput(const Decision &Made, llvm::StringRef Source);
Finding describeCheckpoint(const Decision &Made, llvm::StringRef Source);
Finding describeConstantRange(const Decision &Made, llvm::StringRef Source);
Finding describeDataParallel(const Decision &Made, llvm::StringRef Source);
Finding describeDtypeMismatch(const Decision &Made, llvm::StringRef Source);
Finding describeFactoryDtype(const Decision &Made, llvm::StringRef Source);
Finding describeRawDataAccess(const Decision &Made, llvm::StringRef Source);
Finding describeScaleBackward(const Decision &Made, llvm::StringRef Source);

// What several checks have in common.

/// For UpcastResult and UpcastArgument. `Need` completes "… is 16-bit, but".
Finding describeUpcast(const Decision &Made, llvm::StringRef Source,
                       llvm::StringRef Need);
/// For SaveOnOneRank and HandleFileOnce.
Finding describeFileUse(const Decision &Made);
Finding describeReturnToRegion(const Decision &Made);
/// Wraps the subject in a cast to 16 bits, or else to fp32.
Finding describeCast(const Decision &Made, bool Lowers, const std::string &Why);

} // namespace mezzo
