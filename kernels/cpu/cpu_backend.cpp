#include <memory>
#include <utility>

#include "cpu/variants.h"
#include "mezzo/kernels/cpu.h"

namespace mezzo::kernels {

std::unique_ptr<Backend> make_cpu_backend(ParallelFor parallel_for) {
#ifdef MEZZO_WITH_HIGHWAY
  return cpu::make_highway_backend(std::move(parallel_for));
#else
  return cpu::make_scalar_backend(std::move(parallel_for));
#endif
}

}  // namespace mezzo::kernels
