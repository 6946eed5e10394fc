// The steps of a build that mezzo_enable has set up. They are private to the
// CMake files of the same version.
#pragma once

#include "tool/driver/CompilerFlags.h"
#include "llvm/Support/Error.h"

namespace mezzo {

/// A step's command line is this with its name, and then its own words.
inline constexpr llvm::StringRef StepFlag = "--cmake-step=";

/// These return the exit code.
llvm::Expected<int> runStep(llvm::StringRef Name, const Words &Arguments);

/// Converts the programs of the manifest, before any is compiled.
llvm::Expected<int> runPlanStep(const std::string &ManifestPath);

/// Runs a compile command on the copies that the plan has made for it.
llvm::Expected<int> runCompileStep(const std::string &Folder,
                                   const Words &Command);

/// Runs a compile command of a language that is not converted, such as C. It
/// fails if that reads a file with edits.
llvm::Expected<int> runGuardStep(const std::string &Folder,
                                 const Words &Command);

/// Runs a link command on the converted replacements of its objects.
llvm::Expected<int> runLinkStep(const std::string &Folder,
                                const std::string &Ranlib, Words Command);

} // namespace mezzo
