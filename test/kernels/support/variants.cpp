#include "support/variants.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <thread>
#include <utility>

#ifdef MEZZO_WITH_HIGHWAY
#include <hwy/targets.h>
#endif

#include "cpu/variants.h"

namespace mezzo::kernels::test {

std::shared_ptr<void> allocate_on_host(size_t bytes) {
  void* memory = std::calloc(bytes, 1);
  if (memory == nullptr) throw std::bad_alloc();
  return {memory, std::free};
}

std::vector<Variant> cpu_variants() {
  std::vector<Variant> variants = {{"scalar", "", cpu::make_scalar_backend}};
#ifdef MEZZO_WITH_HIGHWAY
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    const auto make_backend = [target](ParallelFor parallel_for) {
      hwy::SetSupportedTargetsForTest(target);
      auto backend = make_cpu_backend(std::move(parallel_for));
      hwy::SetSupportedTargetsForTest(0);
      return backend;
    };
    variants.push_back({std::string("highway_") + hwy::TargetName(target), "", make_backend});
  }
#else
  variants.push_back({"highway_none", "mezzo was built without Highway", nullptr});
#endif
  return variants;
}

std::vector<Variant> all_variants() {
  std::vector<Variant> variants = cpu_variants();
  variants.push_back(emulated_cuda_variant());
  variants.push_back(cuda_variant());
  return variants;
}

ParallelFor on_threads(int threads) {
  return [threads](int64_t count, const std::function<void(int64_t, int64_t)>& body) {
    const int64_t share = (count + threads - 1) / threads;
    std::vector<std::thread> workers;
    for (int64_t begin = 0; begin < count; begin += share) {
      workers.emplace_back(body, begin, std::min(begin + share, count));
    }
    for (std::thread& worker : workers) worker.join();
  };
}

}  // namespace mezzo::kernels::test
