#include "audit/start.h"

#include <ATen/Context.h>
#include <ATen/detail/CUDAHooksInterface.h>

#include "audit/context.h"
#include "audit/profiler.h"
#include "audit/steps.h"
#include "audit/trace.h"
#include "autocast/precision/sites.h"

namespace mezzo::detail::audit {
namespace {

void seed_generators(uint64_t seed) {
  // To ask about CUDA before LibTorch's library for it has started would turn it off for good.
  if (at::CUDAHooksRegistry()->Has("CUDAHooks")) return at::manual_seed(seed);
  at::Generator generator = at::globalContext().defaultGenerator(c10::kCPU);
  generator.set_current_seed(seed);
}

}  // namespace

void start_if_asked(Context& root) {
  if (!root.channel.open()) return;
  // Each rank gets its own seed, since outside an audit ranks draw different numbers too.
  seed_generators(root.job.place().rank);
  root.observer = make_step_observer();
  root.observers.on_results = [&root](autocast::Context& current,
                                      const std::vector<at::Tensor>& results) {
    root.recorder.add_results(static_cast<Context&>(current), results);
  };
  root.all_sites.listener = [&root](const autocast::Decision& decision) {
    root.recorder.add_decision(root, decision);
  };
  if (root.job.place().rank != 0) return;
  if (root.channel.request().traces) start_tracing(root);
  if (root.channel.request().profiles_after > 0) start_profiling(root);
}

}  // namespace mezzo::detail::audit
