#include "zero/replicas.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <algorithm>
#include <cstdio>

#include "distributed/collectives.h"
#include "distributed/request.h"
#include "params/statistics.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/tensor_internals.h"
#include "zero/checksum.h"
#include "zero/context.h"
#include "zero/distributed_storage.h"
#include "zero/merge_rule.h"

namespace mezzo::detail::zero {
namespace {

constexpr const char* kMerging = "merges the ranks' buffers";
/// All tensors are compared at passes 1, 2, 4 and so on, up to this interval.
constexpr int64_t kLongestInterval = 128;
/// A larger tensor gets no copy of its old values until it is found to differ.
constexpr int64_t kLargestCopied = 1 << 16;

/// The lowest bit of a report says that the tensor was written. The rest is a digest of its shape.
constexpr int64_t kWritten = 1;
constexpr int64_t kIsGoneHere = 0, kIsNotComparable = 2;

}  // namespace

void Replicas::add(const at::Tensor& tensor, Kind kind, std::string name) {
  if (!context_.job.is_distributed() || !tensor.defined() || indices_.find(tensor) != nullptr)
    return;
  indices_[tensor] = replicas_.size();
  note_agreed(replicas_.emplace_back(Replica{compat::WeakTensor(tensor), kind, std::move(name)}),
              tensor);
  // The tensors of a new model are compared as often as those of the first.
  passes_ = 0;
}

void Replicas::add_buffers(const torch::nn::Module& model) {
  for (const auto& item : model.named_buffers(/*recurse=*/false)) {
    const bool is_statistic = params::keeps_statistics(model) &&
                              (item.key() == "running_mean" || item.key() == "running_var");
    add(item.value(), is_statistic ? Kind::statistic : Kind::buffer, item.key());
  }
  for (const auto& child : model.children()) add_buffers(*child);
}

void Replicas::note_agreed(const at::Tensor& tensor) {
  if (const size_t* index = tensor.defined() ? indices_.find(tensor) : nullptr)
    note_agreed(replicas_[*index], tensor);
}

void Replicas::note_agreed(Replica& replica, const at::Tensor& tensor) {
  if (tensor.is_inference() || tensor.layout() != c10::kStrided || tensor.is_nested()) return;
  replica.version = tensor._version();
  replica.storage = compat::identity_of(compat::storage_as_it_is(tensor));
  const bool keeps_copy =
      replica.kind != Kind::statistic && !tensor.requires_grad() &&
      (replica.differs || (tensor.numel() <= kLargestCopied && !compat::is_proxy(tensor) &&
                           replica.kind == Kind::buffer));
  const compat::PlainOps plain;
  replica.before = keeps_copy ? tensor.detach().clone() : at::Tensor();
}

bool Replicas::is_comparable(const Replica& replica, const at::Tensor& tensor) const {
  if (tensor.layout() != c10::kStrided || tensor.is_nested() || tensor.is_meta() ||
      tensor.is_quantized() || tensor.is_inference() || tensor.numel() == 0 ||
      !tensor.is_non_overlapping_and_dense()) {
    return false;
  }
  const auto state =
      replica.kind == Kind::parameter ? context_.params.find_distributed(tensor) : nullptr;
  return !state || distributed_storage(*state).is_full_here(tensor);
}

std::vector<int64_t> Replicas::report() {
  std::vector<int64_t> reports;
  reports.reserve(replicas_.size());
  for (const Replica& replica : replicas_) {
    const at::Tensor tensor = replica.tensor.lock();
    if (!tensor.defined() || !is_comparable(replica, tensor)) {
      reports.push_back(tensor.defined() ? kIsNotComparable : kIsGoneHere);
      continue;
    }
    auto form = static_cast<uint64_t>(tensor.scalar_type());
    for (const int64_t size : tensor.sizes()) form = distributed::digest(form, size);
    const bool was_written =
        replica.version != tensor._version() ||
        replica.storage != compat::identity_of(compat::storage_as_it_is(tensor));
    reports.push_back(static_cast<int64_t>((form | 2U) << 1U) | (was_written ? kWritten : 0));
  }
  return reports;
}

Replicas::Plan Replicas::plan(const std::vector<int64_t>& reports) {
  const size_t count = replicas_.size();
  ++passes_;
  const bool compares_all = (passes_ & (passes_ - 1)) == 0 || passes_ % kLongestInterval == 0;
  std::vector<bool> written(count), is_shared(count, true), is_gone(count, true);
  for (size_t i = 0; i < reports.size(); ++i) {
    const int64_t form = reports[i] & ~kWritten;
    if ((reports[i] & kWritten) != 0) written[i % count] = true;
    if (form != kIsGoneHere) is_gone[i % count] = false;
    // A tensor whose shape differs between the ranks, such as a cache, belongs to each rank.
    if (form == kIsGoneHere || form == kIsNotComparable || form != (reports[i % count] & ~kWritten))
      is_shared[i % count] = false;
  }
  std::vector<size_t> suspects;
  for (size_t i = 0; i < count; ++i) {
    Replica& replica = replicas_[i];
    if (!written[i]) replica.equal_writes = 0;
    const bool is_new_write = written[i] && !replica.differs && replica.equal_writes < 2;
    if (is_shared[i] && (compares_all || is_new_write)) suspects.push_back(i);
  }
  if (!suspects.empty()) compare(suspects, written);

  Plan plan;
  std::vector<Replica> kept;
  for (size_t i = 0; i < count; ++i) {
    if (is_gone[i]) continue;
    Replica& replica = kept.emplace_back(std::move(replicas_[i]));
    const at::Tensor tensor = replica.tensor.lock();
    if (kept.size() != i + 1 && tensor.defined()) indices_[tensor] = kept.size() - 1;
    if (is_shared[i] && replica.differs && (written[i] || replica.hides_writes)) {
      plan.tensors.emplace_back(kept.size() - 1, tensor);
      plan.digest = distributed::digest(plan.digest, reports[i] | kWritten);
    } else if (is_shared[i] && written[i]) {
      note_agreed(replica, tensor);
    }
  }
  replicas_ = std::move(kept);
  return plan;
}

void Replicas::compare(const std::vector<size_t>& suspects, const std::vector<bool>& written) {
  const compat::PlainOps plain;
  std::vector<at::Tensor> sums;
  sums.reserve(suspects.size());
  for (const size_t i : suspects)
    sums.push_back(checksum_of(replicas_[i].tensor.lock()).to(context_.communication.device()));
  const at::Tensor on_host = at::stack(sums).cpu();
  const auto* first = on_host.const_data_ptr<int64_t>();
  const std::vector<int64_t> all =
      distributed::values_of_ranks(context_, kMerging, {first, first + suspects.size()});
  for (size_t column = 0; column < suspects.size(); ++column) {
    bool differs = false;
    for (size_t at = column; at < all.size(); at += suspects.size())
      differs |= all[at] != all[column];
    Replica& replica = replicas_[suspects[column]];
    const bool was_written = written[suspects[column]];
    // A norm in training changes its statistics with no trace, however often it has not done so.
    replica.differs = differs || (replica.differs && replica.kind == Kind::statistic);
    if (differs && replica.kind == Kind::buffer && context_.job.is_main_rank() &&
        announced_.insert(replica.name).second) {
      std::fprintf(
          stderr,
          "mezzo: the ranks write different values to the buffer '%s', so mezzo merges them\n",
          replica.name.c_str());
    }
    replica.hides_writes = replica.differs && (replica.hides_writes || !was_written);
    replica.equal_writes = !differs && was_written ? replica.equal_writes + 1 : 0;
  }
}

void Replicas::merge_statistics(const std::vector<at::Tensor>& tensors) {
  if (tensors.empty()) return;
  std::vector<at::Tensor> flat;
  std::vector<int64_t> sizes;
  for (const at::Tensor& tensor : tensors) {
    flat.push_back(tensor.to(context_.communication.device()));
    sizes.push_back(tensor.numel());
  }
  const at::Tensor all = distributed::tensors_of_ranks(context_, kMerging, at::cat(flat));
  at::_foreach_copy_(tensors, mean_of_ranks(all).split_with_sizes(sizes));
}

void Replicas::merge(const Plan& plan) {
  const compat::PlainOps plain;
  std::vector<at::Tensor> statistics;
  for (const auto& [index, tensor] : plan.tensors) {
    Replica& replica = replicas_[index];
    // Autograd and the buffer journal must not take this for the program's write.
    const at::Tensor values = tensor.variable_data();
    if (replica.kind == Kind::statistic && values.dim() == 1 && values.is_floating_point()) {
      statistics.push_back(values);
    } else {
      const at::Tensor all = distributed::tensors_of_ranks(context_, kMerging, values);
      const bool knows_before =
          replica.before.defined() && replica.before.sizes() == values.sizes();
      values.copy_(merged(all, values,
                          knows_before ? replica.before.to(values.options()) : at::Tensor(),
                          replica.unrelated_writes));
    }
    note_agreed(replica, tensor);
  }
  merge_statistics(statistics);
}

}  // namespace mezzo::detail::zero
