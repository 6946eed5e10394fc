#pragma once

#include <optional>
#include <string>

namespace mezzo::detail::env {

/// Which 16-bit types a processor multiplies natively.
struct Processor {
  std::string name;
  bool has_fp16 = false;
  bool has_bf16 = false;
  /// Zero for a CPU.
  int multiprocessors = 0;
};

struct Hardware {
  Processor cpu;
  std::optional<Processor> gpu;
};

Hardware detect_hardware();

}  // namespace mezzo::detail::env
