#pragma once

#include "rewrites/edits/Edits.h"

#include <optional>

namespace mezzo {

/// Adds `#include <mezzo/mezzo.h>` somewhere before `FirstUse`, outside every
/// `#if` but the include guard. Nothing if it is there already.
std::optional<Edit> includeRuntime(llvm::StringRef Source, unsigned FirstUse);

} // namespace mezzo
