#include "api/context.h"

#include <cstdio>
#include <cstdlib>

#include "audit/start.h"
#include "autocast/precision/harm_check.h"
#include "env/entry.h"
#include "env/uncaught_errors.h"

namespace mezzo::detail {
namespace {

std::shared_ptr<Context>& default_instance() {
  static auto* instance = [] {
    auto* made = new auto(std::make_shared<Context>(Context::Origin()));
    env::set_default_context(**made);
    return made;
  }();
  return *instance;
}

// This runs as the library loads, because the program may use `torch::kCUDA` or draw a random
// number before it first calls mezzo.
[[maybe_unused]] const bool has_started = []() noexcept {
  env::exit_on_uncaught_errors();
  std::atexit([] { default_context().report_unused_micro_batches(); });
  try {
    default_context().job.make_own_gpu_current();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first call reports it.
  }
  try {
    audit::start_if_asked(default_context());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    std::_Exit(EXIT_FAILURE);
  }
  return true;
}();

}  // namespace

Context::Parts Context::connection() const {
  return {*parts().find(typeid(job)), *parts().find(typeid(communication))};
}

Context& default_context() { return *default_instance(); }

Context& current_context() {
  env::Context* active = env::active_context();
  return active != nullptr ? static_cast<Context&>(*active) : default_context();
}

void replace_default_context(std::shared_ptr<Context> fresh) {
  // An open precision check may point to the old context's sites.
  autocast::drop_check();
  env::set_default_context(*fresh);
  default_instance() = std::move(fresh);
}

}  // namespace mezzo::detail
