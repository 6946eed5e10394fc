#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>
#include <vector>

#include "audit/record.h"
#include "env/device_probes.h"

namespace mezzo::detail::audit {

/// The slices and the allocations of the current step, on all threads. Until it has a clock, it
/// keeps only what is still open or alive.
class Timeline {
 public:
  /// A reading of the clock, whose time is known only when the step ends. A mark from an earlier
  /// step stands for the start of this one.
  using Mark = int64_t;

  Mark mark(int thread);
  /// Takes the profiler's own work out of the step, if the step had to wait for it. That is so for
  /// the thread that ends the step, and for any in a backward pass.
  void cut(int thread, bool is_in_backward, Mark from, Mark to);

  /// The slice's `begin` is a mark.
  void open(audit_record::Slice slice);
  void close(int thread, Mark end, audit_record::Phase phase);

  void allocate(int thread, c10::Device device, const void* memory, audit_record::Holding holding);
  void free(int thread, const void* memory);
  /// Null unless a live block begins there. A change shows from the next step on.
  int* owner_of_block(const void* memory);

  bool is_on() const { return clock_ != nullptr; }
  /// Starts a step, on that device's clock and with its memory.
  void start_step(int thread, c10::Device device);
  /// Slices that are still open go on in the next step.
  void finish_step(int thread, Mark end, audit_record::Profile& profile);

 private:
  struct Cut {
    int thread;
    bool is_in_backward;
    Mark from, to;
  };
  struct Block {
    c10::Device device;
    audit_record::Holding holding;
  };

  void add_change(int thread, const Block& block, int64_t bytes);
  std::vector<int64_t> times_of_marks(int stepping_thread, Mark end);
  size_t index_of(Mark mark) const { return mark > first_mark_ ? mark - first_mark_ : 0; }

  c10::Device device_ = c10::kCPU;
  std::unique_ptr<env::DeviceClock> clock_;
  Mark first_mark_ = 0;
  Mark next_mark_ = 0;
  std::vector<int> threads_of_marks_;
  std::vector<Cut> cuts_;
  std::map<int, std::vector<audit_record::Slice>> open_;
  std::unordered_map<const void*, Block> blocks_;
  /// Its times are marks.
  audit_record::Profile step_;
};

}  // namespace mezzo::detail::audit
