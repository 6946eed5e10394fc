// Linked into a program, this prints at exit the type of every matrix product that it ran.
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/record_function.h>

#include <cstdio>
#include <mutex>
#include <set>
#include <string>

namespace {

struct Probe {
  Probe() { at::addGlobalCallback(at::RecordFunctionCallback(start, record).needsOutputs(true)); }

  ~Probe() {
    for (const std::string& line : seen) std::fprintf(stderr, "product %s\n", line.c_str());
  }

  static std::unique_ptr<at::ObserverContext> start(const at::RecordFunction& call);
  static void record(const at::RecordFunction& call, at::ObserverContext* /*context*/);

  std::mutex mutex;
  const std::set<std::string> products{"aten::addmm", "aten::mm",          "aten::bmm",
                                       "aten::lstm",  "aten::convolution", "aten::baddbmm"};
  std::set<std::string> seen;
} probe;

// A region calls an op again with the types that it chose, so only the innermost call counts.
thread_local const at::RecordFunction* innermost = nullptr;

std::unique_ptr<at::ObserverContext> Probe::start(const at::RecordFunction& call) {
  if (probe.products.count(call.name()) > 0) innermost = &call;
  return nullptr;
}

void Probe::record(const at::RecordFunction& call, at::ObserverContext* /*context*/) {
  if (&call != innermost || call.outputs().empty()) return;
  innermost = nullptr;
  const std::lock_guard lock(probe.mutex);
  probe.seen.insert(std::string(call.name()) + " " + c10::toString(call.outputs()[0].toTensor().scalar_type()));
}

}  // namespace
