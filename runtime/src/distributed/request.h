// Note [Rounds]
// Collectives hang, or mix up data, unless all ranks make the same ones in the same order. Programs
// do not: one rank evaluates, prints a weight, saves, or takes another branch. So communication
// runs in *rounds*. In each, the ranks all-gather their oldest requests and apply the same rules:
// 1. If any rank asks to *read* a sharded tensor, every rank sends its shard.
// 2. Otherwise, ranks at a *barrier* pass it, and learn which ranks had the same key. If they are
//    in different calls, only those in the lowest rank's pass, since it is usually rank 0 that acts
//    alone.
// 3. Otherwise, all requests are *joint*. They run if they match, and end the job if they differ.
// A steady step needs few rounds, since it plays most of its collectives from memory. See
// Note [Scripts].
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

  /// A digest of the tensors to read, the barrier's identity, or a digest of what must match in a
  /// joint request.
  uint64_t key = 0;
  /// For a joint request: a digest of values that the ranks are about to exchange.
  uint64_t values = 0;
  /// For a read: how many tensors it names. If that is one, `key` is its number.
  int32_t tensor_count = 0;
  Kind kind = Kind::joint;
  /// For a barrier: whether this rank reports a failure.
  bool has_failed = false;
  /// For a read: whether it is of weights, which a later step may well read again.
  bool may_repeat = false;
  /// Whether this rank has played a line of a script that it had no use for.
  bool has_skipped = false;
  std::array<char, 56> text{};
};

/// The error message if the ranks' joint requests differ, and otherwise empty.
std::string disagreement_in(const std::vector<Request>& round);

/// A hash that is the same on every machine, which std::hash need not be.
uint64_t digest(uint64_t so_far, int64_t value);
uint64_t digest(std::string_view text);

}  // namespace mezzo::detail::distributed
