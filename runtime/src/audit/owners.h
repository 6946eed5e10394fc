// Who a profile charges for time and memory.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "audit/call_stack.h"
#include "audit/record.h"
#include "env/profiler.h"
#include "torch_compat/nodes.h"

namespace mezzo::detail::audit {

/// Numbers the names and owners of audit_record. The empty ones have the number 0.
class OwnerTable {
 public:
  OwnerTable();

  int number_of(const std::string& name);
  env::Cause owner(const CallStack& stack, int op, int layer);
  env::Cause with_layer(env::Cause owner, int layer);

  /// Moves the names and owners that are new since the last call into `profile`.
  void take_new(audit_record::Profile& profile);

 private:
  /// A stack, an op and a layer.
  using Key = std::tuple<const CallStack*, int, int>;

  env::Cause owner_of(const Key& key);

  std::unordered_map<std::string, int> names_;
  std::vector<std::string> new_names_;
  /// A stack's entry has the calls in it that are the program's.
  std::map<CallStack, std::vector<audit_record::Call>> stacks_;
  std::unordered_map<const void*, std::optional<audit_record::Call>> calls_;
  std::map<Key, env::Cause> numbers_;
  std::vector<Key> keys_;
  size_t taken_ = 0;
};

/// Finds the forward op that an autograd node belongs to.
class NodeOwners {
 public:
  /// This thread's nodes belong to `owner` from that serial number on.
  void claim_from(uint64_t serial_number, env::Cause owner);
  /// The last op to use a leaf owns the node that adds to its gradient.
  void claim_leaf(const at::Tensor& leaf, env::Cause owner);

  env::Cause owner_of(const compat::Node& node) const;

 private:
  std::unordered_map<uint64_t, std::map<uint64_t, env::Cause>> claims_of_threads_;
  std::unordered_map<const void*, env::Cause> leaves_;
};

/// Whether the node runs a part of the forward pass again.
bool is_recomputation(const compat::Node& node);

}  // namespace mezzo::detail::audit
