// A guard that excludes autocast's dispatch keys keeps its scope in fp32.
// RUN: %fixes
// RUN: FileCheck %s --check-prefix=SUMMARY < %t.summary
#include <optional>

#include "net.h"

using Exclude = c10::impl::ExcludeDispatchKeyGuard;

#define NO_AUTOCAST const Exclude off(c10::DispatchKey::Autocast)
// WARN: :[[@LINE-1]]:39: warning: this guard turns autocast off, but not mezzo's regions
// FIX: const Exclude off(mezzo::fp32_keys(c10::DispatchKey::Autocast))

struct Exact {
  Exclude off{c10::autocast_dispatch_keyset};
  // WARN: :[[@LINE-1]]:15: warning: this guard turns autocast off, but not mezzo's regions
  // FIX: Exclude off{mezzo::fp32_keys(c10::autocast_dispatch_keyset)};
};

Tensor head(Net& net, const Tensor& x, bool exact) {
  const Exclude untraced(c10::DispatchKey::Tracer);
  // FIX: const Exclude untraced(c10::DispatchKey::Tracer);
  std::optional<Exclude> maybe;
  if (exact) maybe.emplace(c10::DispatchKey::AutocastCPU);
  // FIX: maybe.emplace(mezzo::fp32_keys(c10::DispatchKey::AutocastCPU));
  return net(x);
}

int main(int count, char**) {
  Net net;
  head(net, torch::ones({2}), count > 1);
  NO_AUTOCAST;
  const Exact exact{};
  net(torch::ones({2}));
}
// SUMMARY: 3 scopes without autocast kept in fp32
