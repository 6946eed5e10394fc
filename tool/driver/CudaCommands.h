// CUDA sources are read as Clang reads their host code. nvcc has a language of
// flags of its own, so it is asked what it would tell its host compiler.
#pragma once

#include "tool/driver/CompilerFlags.h"
#include "clang/Tooling/CompilationDatabase.h"

namespace mezzo {

bool isNvcc(llvm::StringRef Program);

/// Whether the command compiles its source as CUDA.
bool isCuda(const clang::tooling::CompileCommand &Command);

/// A command of nvcc's becomes one for its host compiler, with the same source
/// and output. If nvcc refuses it, it stays as it is, and the cause is printed.
clang::tooling::CompileCommand
withoutNvcc(clang::tooling::CompileCommand Command);

/// The same for a whole database.
std::unique_ptr<clang::tooling::CompilationDatabase>
withoutNvcc(std::unique_ptr<clang::tooling::CompilationDatabase> Database);

/// What Clang needs beyond a CUDA command's own flags. A command that was not
/// nvcc's gets the headers of the nvcc in its `--cuda-path`, or on the path.
Words cudaFlagsFor(const clang::tooling::CompileCommand &Command);

} // namespace mezzo
