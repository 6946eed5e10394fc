// Every way in which the kernels can run.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "mezzo/kernels/backend.h"
#include "mezzo/kernels/cpu.h"

namespace mezzo::kernels::test {

std::shared_ptr<void> allocate_on_host(size_t bytes);

struct Variant {
  std::string name;
  std::string skip_reason;  ///< Empty if it can run here.
  /// All of the backend's work is done once the pointer has been dropped.
  std::function<std::shared_ptr<Backend>(ParallelFor)> make_backend;
  /// Zeroed memory that both the host and the backend can use.
  std::function<std::shared_ptr<void>(size_t bytes)> allocate = allocate_on_host;
};

inline std::ostream& operator<<(std::ostream& out, const Variant& variant) {
  return out << variant.name;
}

std::vector<Variant> cpu_variants();
Variant emulated_cuda_variant();
Variant cuda_variant();
std::vector<Variant> all_variants();

/// Gives each of `threads` new threads an equal range, as at::parallel_for does.
ParallelFor on_threads(int threads);

}  // namespace mezzo::kernels::test
