// Note [Rounds]
// Collectives hang, or mix up data, unless all ranks make the same ones in the same order. Programs
// do not: one rank evaluates, prints a weight, saves, or takes another branch. So before anything
// moves, each rank shows its oldest request to all the others, and all draw the same conclusion:
//   a read     of a sharded tensor is served by every rank, whatever that one is waiting for;
//   a meeting  is over once nobody reads, and tells its ranks who else came;
//   a joint    request runs when it is everybody's. Two that differ end the job with both names.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace mezzo::detail::distributed {

struct Request {
  enum class Kind : int8_t { joint, read, barrier };

  Request() = default;
  /// `activity` ends the sentence "rank 2 …", as in "is in mezzo::backward".
  Request(Kind request_kind, std::string_view activity, uint64_t request_key);

  /// What is read, where ranks meet, or a digest of what must be alike for a joint request.
  uint64_t key = 0;
  Kind kind = Kind::joint;
  /// What a rank brings to a meeting.
  bool has_failed = false;
  std::array<char, 54> text{};
};

/// Empty if the joint requests of all ranks are the same.
std::string disagreement_in(const std::vector<Request>& round);

/// The same on every machine, which std::hash need not be.
uint64_t digest(uint64_t so_far, int64_t value);
uint64_t digest(std::string_view text);

}  // namespace mezzo::detail::distributed
