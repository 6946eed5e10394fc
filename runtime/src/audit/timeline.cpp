#include "audit/timeline.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace mezzo::detail::audit {
namespace {

/// Closes up the intervals in `cuts`, which may overlap. The times keep their order.
void close_up(std::vector<int64_t>& times, std::vector<std::pair<int64_t, int64_t>> cuts) {
  struct Gap {
    int64_t from, to, cut_before;
  };
  std::sort(cuts.begin(), cuts.end());
  std::vector<Gap> gaps{{0, 0, 0}};
  for (const auto& [from, to] : cuts) {
    Gap& last = gaps.back();
    if (from <= last.to) {
      last.to = std::max(last.to, to);
    } else {
      gaps.push_back({from, to, last.cut_before + last.to - last.from});
    }
  }
  for (int64_t& time : times) {
    const Gap& gap = *std::prev(std::partition_point(
        gaps.begin(), gaps.end(), [&](const Gap& each) { return each.from <= time; }));
    time -= gap.cut_before + std::min(time, gap.to) - gap.from;
  }
}

}  // namespace

Timeline::Mark Timeline::mark(int thread) {
  if (is_on()) {
    clock_->mark();
    threads_of_marks_.push_back(thread);
  }
  return next_mark_++;
}

void Timeline::cut(int thread, bool is_in_backward, Mark from, Mark to) {
  if (is_on()) cuts_.push_back({thread, is_in_backward, from, to});
}

void Timeline::open(audit_record::Slice slice) {
  std::vector<audit_record::Slice>& open = open_[slice.thread];
  slice.depth = static_cast<int>(open.size());
  open.push_back(std::move(slice));
}

void Timeline::close(int thread, Mark end, audit_record::Phase phase) {
  std::vector<audit_record::Slice>& open = open_[thread];
  open.back().end = end;
  open.back().phase = phase;
  if (is_on()) step_.slices.push_back(std::move(open.back()));
  open.pop_back();
}

void Timeline::allocate(int thread, c10::Device device, const void* memory,
                        audit_record::Holding holding) {
  const Block block{device, holding};
  blocks_.insert_or_assign(memory, block);
  add_change(thread, block, holding.bytes);
}

void Timeline::free(int thread, const void* memory) {
  const auto found = blocks_.find(memory);
  if (found == blocks_.end()) return;
  add_change(thread, found->second, -found->second.holding.bytes);
  blocks_.erase(found);
}

void Timeline::add_change(int thread, const Block& block, int64_t bytes) {
  if (!is_on() || block.device != device_) return;
  const Mark now = clock_->is_hosts() ? mark(thread) : next_mark_ - 1;
  step_.changes.push_back({block.holding.owner, block.holding.phase, bytes, now});
}

int* Timeline::owner_of_block(const void* memory) {
  const auto found = blocks_.find(memory);
  return found != blocks_.end() ? &found->second.holding.owner : nullptr;
}

void Timeline::start_step(int thread, c10::Device device) {
  if (!is_on() || device != device_) clock_ = env::make_clock(device);
  device_ = device;
  first_mark_ = mark(thread);
  std::map<std::pair<int, audit_record::Phase>, int64_t> held;
  for (const auto& [memory, block] : blocks_) {
    if (block.device == device)
      held[{block.holding.owner, block.holding.phase}] += block.holding.bytes;
  }
  for (const auto& [key, bytes] : held) step_.held.push_back({key.first, key.second, bytes, 0});
}

std::vector<int64_t> Timeline::times_of_marks(int stepping_thread, Mark end) {
  std::vector<int64_t> times = clock_->take_times();
  // A thread that moves to another of a GPU's streams may seem to go back in time.
  std::unordered_map<int, int64_t> latest;
  for (size_t i = 0; i < times.size(); ++i) {
    int64_t& of_thread = latest[threads_of_marks_[i]];
    times[i] = of_thread = std::max(of_thread, times[i]);
  }
  threads_of_marks_.clear();
  const int64_t last = times[index_of(end)];
  for (int64_t& time : times) time = std::min(time, last);

  std::vector<std::pair<int64_t, int64_t>> cuts;
  for (const Cut& each : std::exchange(cuts_, {})) {
    if (each.thread == stepping_thread || each.is_in_backward)
      cuts.emplace_back(times[index_of(each.from)], times[index_of(each.to)]);
  }
  close_up(times, std::move(cuts));
  return times;
}

void Timeline::finish_step(int thread, Mark end, audit_record::Profile& profile) {
  profile = std::exchange(step_, {});
  for (const auto& [each_thread, open] : open_) {
    for (const audit_record::Slice& slice : open) profile.slices.emplace_back(slice).end = end;
  }
  std::sort(profile.slices.begin(), profile.slices.end(),
            [](const auto& a, const auto& b) { return a.begin < b.begin; });

  const std::vector<int64_t> times = times_of_marks(thread, end);
  profile.thread = thread;
  profile.nanoseconds = times[index_of(end)];
  for (audit_record::Slice& slice : profile.slices) {
    slice.begin = times[index_of(slice.begin)];
    slice.end = times[index_of(slice.end)];
  }
  int64_t latest = 0;
  for (audit_record::Holding& change : profile.changes)
    change.time = latest = std::max(latest, times[index_of(change.time)]);
}

}  // namespace mezzo::detail::audit
