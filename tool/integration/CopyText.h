#pragma once

#include "rewrites/edits/Edits.h"
#include "llvm/ADT/STLFunctionalExtras.h"

namespace mezzo {

/// The path to write in place of a header's name, or empty to leave it.
/// `Offset` is that of the directive's `#`. `Name` has its brackets or quotes,
/// unless it is a macro's.
using Relocator =
    llvm::function_ref<std::string(unsigned Offset, llvm::StringRef Name)>;

/// The text with the `Sorted` edits, made to be compiled from another folder.
/// Errors, debuggers and `__FILE__` name `Path`, and its lines as they were.
std::string copyText(llvm::StringRef Path, llvm::StringRef Text,
                     llvm::ArrayRef<Edit> Sorted, Relocator Relocate);

/// Whether copyText() could have made this.
bool isCopyText(llvm::StringRef Text);

} // namespace mezzo
