#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "zero/use_trace.h"
#include "zero/weight_block.h"

namespace mezzo::detail::zero {

class Context;

/// Decides which stage 3 blocks are unsharded on this rank: those in use, those prefetched, and
/// those needed again within the reuse distance. The blocks that one layer uses in a row
/// are gathered in one collective. The ranks need not decide alike.
class Residency {
 public:
  explicit Residency(Context& context) : context_(context) {}

  /// Afterwards `block` is gathered, or on its way.
  void use(const std::shared_ptr<WeightBlock>& block, bool builds_graph);

  void drop(WeightBlock& block);
  /// Reshards every block that no op is using. Call it before the shards change.
  void drop_all();
  void end_pass();

  /// Notes a read of a tensor that is not a block, which a backward pass may repeat.
  void note_read(uint64_t number);
  /// A digest of what decides this rank's reads in the coming backward pass, apart from its graph.
  /// It is 0 if there will be none.
  uint64_t outlook() const;
  void forget_reads() { reads_ = earlier_reads_ = 0; }

 private:
  /// Adds the block to `batch_`, unless it is gathered. flush() starts the gather.
  void add_to_batch(const std::shared_ptr<WeightBlock>& block);
  void flush();
  void drop_each(std::vector<std::shared_ptr<WeightBlock>>& blocks);
  void prefetch(const config::Zero& options, bool backward_follows);

  Context& context_;
  UseTrace trace_;
  /// Positions in the expected pass: the next use, and the first use not yet prefetched.
  size_t position_ = 0;
  size_t prefetched_until_ = 0;
  int64_t prefetched_elements_ = 0;

  std::unordered_map<const WeightBlock*, std::shared_ptr<WeightBlock>> gathered_;
  int64_t gathered_elements_ = 0;
  /// Resharded only when another block is needed, since the next op often reuses them.
  std::vector<std::shared_ptr<WeightBlock>> finished_;
  std::vector<std::shared_ptr<WeightBlock>> prefetched_;
  std::vector<std::shared_ptr<WeightBlock>> batch_;
  const WeightBlock* last_used_ = nullptr;
  /// Digests of the tensors that ops have used since the last backward pass, and before it.
  uint64_t reads_ = 0;
  uint64_t earlier_reads_ = 0;
};

}  // namespace mezzo::detail::zero
