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

/// The passes that are traced at first. A step may have several, as a GAN's has.
constexpr int64_t kFirstTraces = 4;
/// For how many passes a buffer that may be a rank's own state waits for a trace of its next write.
constexpr int64_t kLongestWait = 2;

/// A report has two flags, a Content, and digests of the rows written and of the tensor's shape.
constexpr int64_t kWritten = 1, kTraced = 2;
constexpr int kContentShift = 2, kRowsShift = 6, kFormShift = 30;
constexpr int64_t kFormBits = ~((int64_t{1} << kFormShift) - 1);
constexpr int64_t kRowsBits = ~kFormBits & ~((int64_t{1} << kRowsShift) - 1);
constexpr int64_t kIsGoneHere = 0, kIsNotComparable = int64_t{1} << kFormShift;

bool is_compared_in_full(int64_t pass) {
  return (pass & (pass - 1)) == 0 || pass % kLongestInterval == 0;
}

bool holds_total(Content content) {
  return content == Content::total_of_batch || content == Content::total_of_data;
}

bool is_vector(const at::Tensor& tensor) {
  return tensor.dim() == 0 ||
         std::count(tensor.sizes().begin(), tensor.sizes().end(), tensor.numel()) != 0;
}

}  // namespace

void Replicas::add(const at::Tensor& tensor, Kind kind, std::string name) {
  if (!context_.job.is_distributed() || !tensor.defined() || indices_.find(tensor) != nullptr)
    return;
  indices_[tensor] = replicas_.size();
  note_agreed(replicas_.emplace_back(Replica{compat::WeakTensor(tensor), kind, std::move(name)}),
              tensor);
  // The tensors of a new model are compared as often as those of the first.
  passes_ = 0;
  // A counter, such as a norm's, is not worth it.
  if (kind == Kind::buffer && (tensor.dim() > 0 || tensor.is_floating_point()))
    trace_next(kFirstTraces);
}

void Replicas::trace_if_due() {
  if (passes_to_trace_ == 0) return;
  std::vector<at::Tensor> parameters, buffers;
  for (const Replica& replica : replicas_) {
    if (at::Tensor tensor = replica.tensor.lock(); tensor.defined())
      (replica.kind == Kind::parameter ? parameters : buffers).push_back(std::move(tensor));
  }
  trace_->start(parameters, buffers);
}

void Replicas::note_batch(size_t examples) {
  trace_->note_batch(static_cast<int64_t>(examples));
  if (trace_->is_exhausted()) trace_if_due();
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
  const bool is_traced = trace_->stop();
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
    const bool is_classified =
        is_traced && replica.kind != Kind::statistic && !tensor.requires_grad();
    const Content content = is_classified ? trace_->content_of(tensor) : Content::unknown;
    const uint64_t rows = content == Content::samples ? trace_->rows_put_in(tensor) : 0;
    reports.push_back(static_cast<int64_t>((form | 2U) << kFormShift) |
                      (static_cast<int64_t>(rows << kRowsShift) & kRowsBits) |
                      static_cast<int64_t>(content) << kContentShift | (is_traced ? kTraced : 0) |
                      (was_written ? kWritten : 0));
  }
  return reports;
}

std::vector<Replicas::Findings> Replicas::read_reports(const std::vector<int64_t>& reports) const {
  std::vector<Findings> findings(replicas_.size());
  for (size_t i = 0; i < reports.size(); ++i) {
    Findings& found = findings[i % findings.size()];
    const int64_t form = reports[i] & kFormBits;
    found.is_written |= (reports[i] & kWritten) != 0;
    found.is_traced |= (reports[i] & kTraced) != 0;
    found.is_gone &= form == kIsGoneHere;
    // A tensor whose shape differs between the ranks, such as a cache, belongs to each rank.
    found.is_shared &= form != kIsGoneHere && form != kIsNotComparable &&
                       form == (reports[i % findings.size()] & kFormBits);
    const int64_t rows = reports[i] & kRowsBits;
    found.knows_rows &= rows != 0;
    found.has_own_rows |= found.knows_rows && rows != (reports[i % findings.size()] & kRowsBits);
    const auto content =
        static_cast<Content>((reports[i] & ~(kFormBits | kRowsBits)) >> kContentShift);
    // A total needs every rank's part.
    const bool lacks_part =
        i >= findings.size() && holds_total(content) != holds_total(found.content);
    found.content = lacks_part ? Content::running_count : std::max(found.content, content);
  }
  return findings;
}

bool Replicas::classify(Replica& replica, const at::Tensor& tensor, const Findings& found) {
  replica.awaits_merge |= found.is_written || replica.hides_writes;
  if (replica.kind == Kind::statistic || tensor.requires_grad()) return replica.awaits_merge;
  // A short batch fills only some rows of a state.
  const bool stays_state = replica.content == Content::state && found.content < Content::state;
  const Content content = found.content == Content::state && replica.kind != Kind::buffer
                              ? Content::samples
                              : found.content;
  // Its first write may be unlike the later ones.
  if (content != Content::unknown && !stays_state &&
      std::exchange(replica.content, content) != content)
    trace_next(2);
  replica.has_own_rows |= found.has_own_rows;
  if (content != Content::unknown) replica.shares_rows = found.knows_rows && !replica.has_own_rows;
  if (is_compared_in_full(passes_ + 1)) trace_next(1);
  if (replica.content == Content::state) {
    replica.before.reset();
    return false;
  }
  if (replica.content == Content::unknown) {
    // If even a trace shows nothing, the values came through a pointer or as numbers.
    if (found.is_traced && found.is_written) replica.untraced_passes = kLongestInterval;
    if (++replica.untraced_passes < kLongestInterval) trace_next(1);
    if (replica.untraced_passes <= kLongestWait && replica.kind == Kind::buffer &&
        trace_->fits_batch(tensor)) {
      return false;
    }
  }
  if (replica.kind == Kind::buffer && context_.job.is_main_rank() &&
      announced_.insert(replica.name).second) {
    std::fprintf(
        stderr,
        "mezzo: the ranks write different values to the buffer '%s', so mezzo merges them\n",
        replica.name.c_str());
  }
  return replica.awaits_merge;
}

Replicas::Plan Replicas::plan(const std::vector<int64_t>& reports) {
  const size_t count = replicas_.size();
  ++passes_;
  if (passes_to_trace_ > 0) --passes_to_trace_;
  const std::vector<Findings> findings = read_reports(reports);
  std::vector<size_t> suspects;
  for (size_t i = 0; i < count; ++i) {
    Replica& replica = replicas_[i];
    if (!findings[i].is_written) replica.equal_writes = 0;
    const bool is_new_write =
        findings[i].is_written && !replica.differs && replica.equal_writes < 2;
    if (findings[i].is_shared && replica.content != Content::state &&
        (is_compared_in_full(passes_) || is_new_write)) {
      suspects.push_back(i);
    }
  }
  if (!suspects.empty()) compare(suspects, findings);
  // Quotients, such as a codebook's sums over its counts, are right if all are totals or none is.
  const bool takes_totals =
      std::none_of(findings.begin(), findings.end(),
                   [](const Findings& each) { return each.content == Content::running_count; });

  Plan plan;
  plan.has_ended_trace = true;
  std::vector<Replica> kept;
  for (size_t i = 0; i < count; ++i) {
    const Findings& found = findings[i];
    if (found.is_gone) continue;
    Replica& replica = kept.emplace_back(std::move(replicas_[i]));
    const at::Tensor tensor = replica.tensor.lock();
    if (kept.size() != i + 1 && tensor.defined()) indices_[tensor] = kept.size() - 1;
    replica.added.reset();
    if (!found.is_shared) continue;
    const bool is_total = takes_totals && holds_total(found.content) &&
                          (replica.differs || found.content == Content::total_of_batch);
    // Ranks whose sums happen to be equal have a total too.
    replica.differs |= is_total;
    if (!replica.differs) {
      if (found.is_written) note_agreed(replica, tensor);
    } else if (classify(replica, tensor, found) || is_total) {
      plan.tensors.emplace_back(kept.size() - 1, tensor);
      plan.digest = distributed::digest(plan.digest, reports[i] & kFormBits);
    }
    if (!is_total) continue;
    replica.added = trace_->added_to(tensor);
    // Only a trace shows each pass's decay, and whether the pass wrote anything else.
    trace_next(kLongestInterval);
  }
  replicas_ = std::move(kept);
  trace_->clear();
  return plan;
}

void Replicas::compare(const std::vector<size_t>& suspects, const std::vector<Findings>& findings) {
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
    const bool was_written = findings[suspects[column]].is_written;
    // A norm in training changes its statistics with no trace, however often it has not done so.
    replica.differs = differs || (replica.differs && replica.kind == Kind::statistic);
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

at::Tensor Replicas::merged_values(Replica& replica, const at::Tensor& values) {
  if (const at::Tensor added = std::exchange(replica.added, {}); added.defined()) {
    // The mean of these has the old values once, and every rank's sum in full.
    return mean_of_ranks(distributed::tensors_of_ranks(
        context_, kMerging, values.add(added, context_.job.world_size() - 1)));
  }
  const at::Tensor all = distributed::tensors_of_ranks(context_, kMerging, values);
  if (replica.content == Content::maximum) return all.amax(0);
  if (replica.content == Content::minimum) return all.amin(0);
  // Where the first rank's sample equals the old one, another rank's must not show through.
  if (replica.shares_rows) return all[0];
  const bool knows_before = replica.before.defined() && replica.before.sizes() == values.sizes();
  const bool is_statistic = replica.content == Content::unknown
                                ? replica.kind == Kind::statistic || is_vector(values)
                                : replica.content > Content::state;
  return merged(all, knows_before ? replica.before.to(values.options()) : at::Tensor(),
                is_statistic);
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
      values.copy_(merged_values(replica, values));
    }
    replica.awaits_merge = false;
    note_agreed(replica, tensor);
  }
  merge_statistics(statistics);
  if (plan.has_ended_trace) trace_if_due();
}

}  // namespace mezzo::detail::zero
