#include "tool/cache/SilentRun.h"

#include "clang/Frontend/CompilerInstance.h"

using namespace clang;

namespace mezzo {

bool runSilently(const CompilerInvocation &Invocation, FileSystem Disk,
                 FrontendAction &Action) {
  CompilerInstance Compiler(std::make_shared<CompilerInvocation>(Invocation));
  Compiler.getDependencyOutputOpts() = {};
  Compiler.createDiagnostics(*Disk, new IgnoringDiagConsumer);
  Compiler.createFileManager(std::move(Disk));
  return Compiler.ExecuteAction(Action) &&
         !Compiler.getDiagnostics().hasErrorOccurred();
}

} // namespace mezzo
