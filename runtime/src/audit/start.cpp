// An audit begins as the runtime is loaded, before the program can draw a random number.
#include <ATen/Context.h>
#include <ATen/detail/CUDAHooksInterface.h>

#include <cstdio>
#include <cstdlib>

#include "audit/channel.h"
#include "audit/recorder.h"
#include "audit/trace.h"
#include "autocast/precision/sites.h"
#include "autocast/region.h"
#include "env/job.h"

namespace mezzo::detail::audit {
namespace {

void seed_generators(uint64_t seed) {
  // To ask about CUDA before LibTorch's library for it has started would turn it off for good.
  if (at::CUDAHooksRegistry()->Has("CUDAHooks")) return at::manual_seed(seed);
  at::Generator generator = at::globalContext().defaultGenerator(c10::kCPU);
  generator.set_current_seed(seed);
}

[[maybe_unused]] const bool has_started = []() noexcept {
  try {
    if (!open_channel()) return false;
    // Left to themselves, ranks would draw different numbers too.
    seed_generators(env::place().rank);
    autocast::observe_results(
        [](const std::vector<at::Tensor>& results) { step_recorder().add_results(results); });
    autocast::site_registry().listen(
        [](const autocast::Decision& decision) { step_recorder().add_decision(decision); });
    if (request().traces && env::place().rank == 0) start_tracing();
    return true;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    std::_Exit(EXIT_FAILURE);
  }
}();

}  // namespace
}  // namespace mezzo::detail::audit
