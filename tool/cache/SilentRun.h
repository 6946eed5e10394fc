#pragma once

#include "clang/Frontend/FrontendAction.h"

namespace mezzo {

using FileSystem = llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem>;

/// Runs `Action` and shows no diagnostic. Returns whether there was no error.
bool runSilently(const clang::CompilerInvocation &Invocation, FileSystem Disk,
                 clang::FrontendAction &Action);

} // namespace mezzo
