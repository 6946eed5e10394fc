#pragma once

#include <map>
#include <string>
#include <vector>

#include "cuda/fused/plan.h"

namespace mezzo::kernels::test {

/// Compiles generated source with the host's compiler, and runs it as a GPU would. A misaligned
/// access or an index past the end of an array traps.
class Emulator {
 public:
  /// It can then run any plan with the structure of one of these.
  explicit Emulator(const std::vector<fused::gpu::Structure>& structures);
  Emulator(const Emulator&) = delete;
  Emulator& operator=(const Emulator&) = delete;
  ~Emulator();

  /// A GPU promises no order of blocks and threads. Odd and even blocks get opposite ones.
  void run(const fused::gpu::Plan& plan, bool backwards = false) const;

 private:
  template <typename Value>
  Value& symbol(const std::string& name) const;

  std::map<std::string, std::string> prefixes_;
  void* library_ = nullptr;
};

}  // namespace mezzo::kernels::test
