#include "zero/use_trace.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

namespace mezzo::detail::zero {
namespace {

void link_uses(std::vector<UseTrace::Use>& pass) {
  struct LastUse {
    size_t position;
    int64_t elements_after;
  };
  std::unordered_map<uint64_t, LastUse> last_uses;
  int64_t elements = 0;
  for (size_t i = 0; i < pass.size(); ++i) {
    if (const auto last = last_uses.find(pass[i].number); last != last_uses.end()) {
      pass[i].previous = last->second.position;
      pass[last->second.position].distance_to_next = elements - last->second.elements_after;
    }
    elements += pass[i].size;
    last_uses[pass[i].number] = {i, elements};
  }
}

}  // namespace

std::optional<size_t> UseTrace::find(uint64_t number, size_t position) const {
  for (size_t i = 0; i < expected_.size(); ++i) {
    const size_t at = (position + i) % expected_.size();
    if (expected_[at].number == number) return at;
  }
  return std::nullopt;
}

void UseTrace::record(Use use) {
  if (recorded_.size() < kLongestPass) recorded_.push_back(std::move(use));
}

void UseTrace::end_pass() {
  if (recorded_.empty()) return;
  link_uses(recorded_);
  passes_.push_back(std::exchange(recorded_, {}));
  // Predict that the pass which followed this one last time will follow it again.
  const auto alike = std::find(passes_.rbegin() + 1, passes_.rend(), passes_.back());
  expected_ = alike != passes_.rend() ? *(alike - 1) : passes_.back();
  if (passes_.size() > kPassesKept) passes_.pop_front();
}

}  // namespace mezzo::detail::zero
