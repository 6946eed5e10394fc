// The kernels that this process has asked for. Any thread may use it.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "cuda/fused/structure.h"

namespace mezzo::kernels::fused::gpu {

/// The kernels of one structure, for one architecture.
struct Module {
  enum class State { waiting, compiled, failed };

  Structure structure;
  int architecture = 0;
  std::atomic<State> state{State::waiting};
  std::mutex compiling;
  std::string image;

  /// The driver's, which whoever first launches them fills in.
  std::vector<void*> kernels;
  std::mutex loading;
};

/// It must outlive its background jobs.
class KernelTable {
 public:
  /// Returns the image of a source for an architecture, such as 90. Throws if it cannot.
  using Compile = std::function<std::string(const std::string& source, int architecture)>;

  explicit KernelTable(Compile compile);

  /// Null until the module is compiled, and if it cannot be.
  Module* find(const Structure& structure, int architecture, bool waits);

  /// The module is never found again. Each reason is printed once.
  void give_up(Module& module, const std::string& reason);

 private:
  void compile_in_background(Module& module);
  void compile(Module& module);

  const Compile compile_;
  std::mutex mutex_;
  /// Each key points into its module.
  std::unordered_multimap<std::string_view, std::unique_ptr<Module>> modules_;
  std::unordered_set<std::string> reasons_;
};

}  // namespace mezzo::kernels::fused::gpu
