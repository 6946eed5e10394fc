// Makefile rules, in which compilers list the files that they have read.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <set>
#include <string>
#include <vector>

namespace mezzo {

/// The first is the target, with its colon.
std::vector<std::string> wordsOfRule(llvm::StringRef Rule);

std::string escapedForRule(llvm::StringRef Path);

/// Puts `New` in the place of each word that is `Old`. It escapes neither.
void replaceInRule(std::string &Rule, llvm::StringRef Old, llvm::StringRef New);

/// Each input also gets an empty rule, so that Make goes on once it is deleted.
std::string ruleFor(llvm::StringRef Target,
                    const std::set<std::string> &Inputs);

} // namespace mezzo
