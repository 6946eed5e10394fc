#include "distributed/script.h"

#include <utility>

#include "distributed/request.h"

namespace mezzo::detail::distributed {
namespace {

/// A model whose graph differs at every step would add scripts for ever.
constexpr size_t kMostScripts = 512;
/// So would one that generates text.
constexpr size_t kMostLines = 1 << 16;

}  // namespace

void Scripts::begin(uint64_t name, bool is_closed) {
  end();
  name_ = name;
  is_closed_ = is_closed;
  const auto found = scripts_.find(name);
  if (found != scripts_.end() && found->second.is_trusted) playing_ = found->second.lines;
}

void Scripts::end() {
  if (name_ && playing_.empty()) {
    if (scripts_.size() >= kMostScripts) scripts_.clear();
    if (recorded_.empty()) {
      scripts_.erase(*name_);
    } else {
      // An open script is a guess, so it must be seen twice.
      Script& script = scripts_[*name_];
      script.is_trusted = is_closed_ || script.lines == recorded_;
      script.lines = std::move(recorded_);
    }
  }
  name_.reset();
  recorded_.clear();
  playing_.clear();
  position_ = 0;
}

void Scripts::clear() {
  end();
  scripts_.clear();
}

// A closed script ends with its last line, so that all ranks leave it at the same point.
void Scripts::advance() {
  if (++position_ == playing_.size() && is_closed()) begin(digest(*name_, 1), /*is_closed=*/false);
}

void Scripts::record(Line line) {
  if (!name_) return;
  if (playing_.empty() && recorded_.size() < kMostLines)
    return recorded_.push_back(std::move(line));
  scripts_.erase(*name_);
  name_.reset();
}

void Scripts::distrust() {
  if (name_ && !playing_.empty()) scripts_.erase(*name_);
}

}  // namespace mezzo::detail::distributed
