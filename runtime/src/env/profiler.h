// What the runtime tells an audit's profiler, beyond the ops that LibTorch reports to it.
#pragma once

#include <c10/core/Device.h>
#include <c10/util/FunctionRef.h>

#include <optional>
#include <vector>

#include "env/stopwatch.h"

namespace mezzo::detail::env {

/// The profiler's number for an op of the program, with its layer and source line.
using Cause = int;
constexpr Cause kNoCause = 0;

/// Each call is about the calling thread.
class Profiler {
 public:
  virtual ~Profiler() = default;

  virtual Cause current_cause() = 0;

  /// With no phase, the thread stays in the one that it is in.
  virtual void begin_phase(std::optional<Phase> phase) = 0;
  /// Begins work that earlier ops have put off. They share its time.
  virtual void begin_deferred(const char* name, c10::function_ref<std::vector<Cause>()> causes) = 0;
  virtual void end() = 0;
  /// Gives what the open deferred work allocates from now on to one of its causes.
  virtual void allocate_for(Cause cause) = 0;

  virtual void on_allocation(c10::Device device, const void* memory, size_t bytes) = 0;
  virtual void on_free(const void* memory) = 0;
};

/// Null unless an audit has set it, as the library loaded. It belongs to the process, as LibTorch's
/// allocators and op callbacks do.
inline Profiler* profiler = nullptr;

inline Cause current_cause() { return profiler != nullptr ? profiler->current_cause() : kNoCause; }

/// Marks its scope as a phase, or as deferred work.
class ProfiledScope {
 public:
  explicit ProfiledScope(Phase phase) {
    if (profiler != nullptr) profiler->begin_phase(phase);
  }
  ProfiledScope(const char* name, c10::function_ref<std::vector<Cause>()> causes) {
    if (profiler != nullptr) profiler->begin_deferred(name, causes);
  }
  ProfiledScope(const char* name, Cause cause)
      : ProfiledScope(name, [cause] { return std::vector{cause}; }) {}
  ProfiledScope(const ProfiledScope&) = delete;
  ProfiledScope& operator=(const ProfiledScope&) = delete;
  ~ProfiledScope() {
    if (profiler != nullptr) profiler->end();
  }
};

}  // namespace mezzo::detail::env
