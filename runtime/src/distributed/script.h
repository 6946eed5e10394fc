// Note [Scripts]
// A round makes every rank wait for the slowest, and a step at stage 3 has hundreds of collectives.
// But it has the same ones as the step before. All ranks see the outcome of each round, so all can
// record the same *script* of what followed some point, and next time play it with no rounds.
//
// An *open* script follows a round, and has only reads of weights. A rank that wants something else
// sends its shards for the rest of the script, and then asks in a round. So a wrong guess costs
// time alone.
//
// A *closed* script has joint requests too, which a rank cannot play without its own data. It is
// for a backward pass that runs none of the program's code, and whose name covers everything that
// decides its requests on any rank.
#pragma once

#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

namespace mezzo::detail::distributed {

/// Every rank must make the same calls, in the same order.
class Scripts {
 public:
  /// One collective: a read of `tensors`, or if there are none the joint request with `key`.
  struct Line {
    uint64_t key = 0;
    std::vector<uint64_t> tensors;

    bool operator==(const Line& other) const { return key == other.key; }
  };

  /// Ends the current script, and plays or records the one of this name.
  void begin(uint64_t name, bool is_closed);
  /// Ends the current script, and records nothing until the next begins.
  void end();
  /// Forgets all scripts, for when the tensors that they name have changed.
  void clear();

  /// Null unless a line is left to play.
  const Line* next() const { return position_ < playing_.size() ? &playing_[position_] : nullptr; }
  void advance();
  /// Notes a collective that a round has chosen.
  void record(Line line);
  /// Notes that the script just played was not what the ranks wanted.
  void distrust();

  bool is_closed() const { return name_ && is_closed_; }

 private:
  struct Script {
    std::vector<Line> lines;
    bool is_trusted = false;
  };

  std::unordered_map<uint64_t, Script> scripts_;
  std::optional<uint64_t> name_;
  bool is_closed_ = false;
  std::vector<Line> recorded_;
  std::vector<Line> playing_;
  size_t position_ = 0;
};

}  // namespace mezzo::detail::distributed
