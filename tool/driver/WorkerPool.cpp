#include "tool/driver/WorkerPool.h"

#include "rewrites/program/Paths.h"
#include "llvm/Support/ThreadPool.h"
#include "llvm/Support/raw_ostream.h"

using namespace llvm;

namespace mezzo {

void WorkerPool::run(ArrayRef<std::string> Sources, StringRef Before,
                     StringRef After, function_ref<void(size_t)> Work) const {
  DefaultThreadPool Pool(hardware_concurrency(Count));
  std::vector<std::shared_future<void>> Started;
  if (Count > 1)
    for (size_t I = 0; I < Sources.size(); ++I)
      Started.push_back(Pool.async([Work, I] { Work(I); }));
  for (size_t I = 0; I < Sources.size(); ++I) {
    // One source that the user named needs no commentary.
    if (ShowsProgress && (Sources.size() > 1 || !After.empty()))
      errs() << "[" << I + 1 << "/" << Sources.size() << "] " << Before << " "
             << displayPath(Sources[I]) << After << "\n";
    if (Count > 1)
      Started[I].wait();
    else
      Work(I);
  }
}

} // namespace mezzo
