#include "zero/batch_trace.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "autocast/op_traits.h"
#include "distributed/request.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"
#include "zero/checksum.h"

namespace mezzo::detail::zero {
namespace {

/// A program that makes more ops with no backward pass is not training.
constexpr int64_t kMostTracedCalls = 100'000;
/// A larger buffer is not copied, and so is never taken for a total.
constexpr int64_t kLargestWritten = int64_t{1} << 26;
/// The same for one that is only read, since `set_data` writes with no op.
constexpr int64_t kLargestRead = int64_t{1} << 18;

struct TraceWatch {
  at::CallbackHandle handle = at::INVALID_CALLBACK_HANDLE;
  std::weak_ptr<BatchTrace> trace;
  /// Only the program's own calls count, and not the ops that they are made of.
  bool is_in_op = false;
};
thread_local TraceWatch trace_watch;

void end_trace_watch() {
  if (trace_watch.handle != at::INVALID_CALLBACK_HANDLE) at::removeCallback(trace_watch.handle);
  trace_watch = {};
}

bool can_be_marked(const at::Tensor& tensor) {
  return tensor.defined() && tensor.layout() == c10::kStrided && !tensor.is_nested() &&
         compat::storage_as_it_is(tensor);
}

const c10::StorageImpl* storage_key(const at::Tensor& tensor) {
  return compat::identity_of(compat::storage_as_it_is(tensor));
}

bool is_near(double a, double b) { return b > 0 && std::abs(a - b) < 1e-3 * b; }

/// The weight of a sum in a total. A smaller one may hide a division by the batch's size.
double weight_in_total(const Blend& blend) { return blend.old == 1 ? 1 : 1 - blend.old; }

Content total_of(const Mark& mark) {
  return mark.sums_samples ? Content::total_of_data : Content::total_of_batch;
}

}  // namespace

struct BatchTrace::Call : at::ObserverContext {
  std::optional<TracedCall> traced;
  bool writes = false;
  std::vector<const c10::StorageImpl*> storages;
  std::vector<std::pair<Member*, Read>> reads;
};

bool BatchTrace::fits_batch(const at::Tensor& tensor) const {
  const int64_t dealt = dealt_;
  return std::any_of(tensor.sizes().begin(), tensor.sizes().end(),
                     [&](int64_t size) { return dealt == 0 || size == dealt; });
}

void BatchTrace::start(const std::vector<at::Tensor>& parameters,
                       const std::vector<at::Tensor>& buffers) {
  end_trace_watch();
  clear();
  const std::lock_guard lock(mutex_);
  for (const at::Tensor& each : parameters) members_[each] = {each.dim() > 1, each.requires_grad()};
  for (const at::Tensor& each : buffers) members_[each] = {};
  // An op may get an alias of one, such as `.data()`, and never the tensor itself.
  members_.for_each([&](const at::Tensor& each, const Member& /*member*/) {
    if (can_be_marked(each)) entry_of(each);
  });
  thread_ = std::this_thread::get_id();
  trace_watch = {at::addThreadLocalCallback(at::RecordFunctionCallback(on_op_start, on_op_end)
                                                .needsInputs(true)
                                                .needsOutputs(true)
                                                .scopes({at::RecordScope::FUNCTION})),
                 weak_from_this()};
}

bool BatchTrace::stop() {
  const bool was_watched = trace_watch.trace.lock().get() == this;
  if (was_watched) end_trace_watch();
  return thread_.exchange({}) == std::this_thread::get_id() && was_watched;
}

bool BatchTrace::is_exhausted() {
  const std::lock_guard lock(mutex_);
  return calls_ > kMostTracedCalls;
}

void BatchTrace::clear() {
  const std::lock_guard lock(mutex_);
  members_ = {};
  entries_.clear();
  selecting_.clear();
  has_contents_ = false;
  guessed_ = calls_ = 0;
}

std::unique_ptr<at::ObserverContext> BatchTrace::on_op_start(const at::RecordFunction& op) {
  // A thread that has only inherited the callback has no handle.
  if (trace_watch.is_in_op || trace_watch.handle == at::INVALID_CALLBACK_HANDLE) return nullptr;
  const std::shared_ptr<BatchTrace> trace = trace_watch.trace.lock();
  if (!trace || trace->thread_ != std::this_thread::get_id()) {
    end_trace_watch();
    return nullptr;
  }
  const std::optional<c10::OperatorName> name = op.operator_name();
  const auto handle = name ? c10::Dispatcher::singleton().findSchema(*name) : std::nullopt;
  if (!handle || op.inputs().size() != handle->schema().arguments().size()) return nullptr;
  const std::lock_guard lock(trace->mutex_);
  if (++trace->calls_ > kMostTracedCalls) {
    trace->thread_ = std::thread::id();
    return nullptr;
  }
  trace_watch.is_in_op = true;
  return trace->begin_call(*handle, op.inputs());
}

void BatchTrace::on_op_end(const at::RecordFunction& op, at::ObserverContext* observed) {
  if (observed == nullptr) return;
  trace_watch.is_in_op = false;
  const std::shared_ptr<BatchTrace> trace = trace_watch.trace.lock();
  if (!trace) return;
  const std::lock_guard lock(trace->mutex_);
  if (trace->thread_ != std::this_thread::get_id()) return;
  for (const c10::IValue& result : op.outputs()) {
    if (result.isTensor() && can_be_marked(result.toTensor()))
      trace->end_call(static_cast<const Call&>(*observed), result.toTensor());
  }
}

BatchTrace::Entry& BatchTrace::entry_of(const at::Tensor& tensor) {
  const auto [found, is_new] = entries_.try_emplace(
      storage_key(tensor), Entry{compat::storage_as_it_is(tensor).getWeakStorageImpl()});
  Entry& entry = found->second;
  const Member* member = members_.find(tensor);
  if (member != nullptr) entry.member = compat::WeakTensor(tensor);
  if (!is_new) return entry;
  if (member == nullptr) {
    if (tensor.dim() > 0 && !compat::is_proxy(tensor)) entry.mark.origin = Origin::samples;
  } else if (!member->is_trained) {
    entry.mark.blend = {compat::identity_of(tensor), 1, 0, false};
    entry.mark.buffers = {compat::identity_of(tensor)};
  }
  return entry;
}

BatchTrace::Member* BatchTrace::member_of(const Entry& entry) {
  return members_.find(entry.member.lock());
}

void BatchTrace::find_examples(const at::Tensor& data, Mark& mark) {
  if (mark.origin != Origin::samples || data.dim() == 0) return;
  if (guessed_ == 0) guessed_ = data.size(0);
  // The last dimension of a layer's input has its features.
  const int64_t end = data.dim() - (data.is_floating_point() ? 1 : 0);
  for (int64_t each = 0; each < end; ++each) {
    if (data.size(each) == examples() && data.stride(each) > mark.stride)
      mark = {Origin::examples, examples(), data.stride(each)};
  }
}

std::unique_ptr<BatchTrace::Call> BatchTrace::begin_call(
    const c10::OperatorHandle& op, c10::ArrayRef<const c10::IValue> arguments) {
  const autocast::OpTraits& traits = autocast::traits_of(op);
  auto call = std::make_unique<Call>();
  call->writes = !traits.written.empty() && !traits.only_reshapes;
  const auto is_weight = [&](const c10::IValue& value) {
    if (!value.isTensor() || !can_be_marked(value.toTensor())) return false;
    const Member* member = member_of(entry_of(value.toTensor()));
    return member != nullptr && member->is_weight;
  };
  const bool is_layer =
      !call->writes && std::any_of(arguments.begin(), arguments.end(), [&](const auto& value) {
        return value.isList() ? !value.toListRef().empty() && is_weight(value.toListRef()[0])
                              : is_weight(value);
      });
  const bool is_programs = !compat::is_runtimes_op();
  call->traced.emplace(op, arguments, [&](const at::Tensor& tensor) {
    if (!can_be_marked(tensor)) return Mark{Origin::samples};
    Entry& entry = entry_of(tensor);
    if (is_layer) find_examples(tensor, entry.mark);
    call->storages.push_back(storage_key(tensor));
    Member* member = member_of(entry);
    if (member != nullptr && !member->is_trained && is_programs) {
      note_reset(entry);
      call->reads.emplace_back(member, Read{tensor.sizes().vec(), tensor.strides().vec(),
                                            entry.mark.origin == Origin::none});
      if (!member->is_weight) keep_values(entry, kLargestRead);
    }
    return entry.mark;
  });
  if (is_programs) selecting_.merge(call->traced->buffers_that_select());
  for (const size_t i : traits.written) {
    if (!arguments[i].isTensor() || !can_be_marked(arguments[i].toTensor())) continue;
    keep_values(entry_of(arguments[i].toTensor()), kLargestWritten);
    if (call->writes) note_rows(*call->traced, arguments, arguments[i].toTensor());
  }
  return call;
}

/// Values that replace a buffer's and are not the batch's, such as zeros, become its old values.
void BatchTrace::note_reset(Entry& entry) {
  const void* buffer = compat::identity_of(entry.member.lock());
  if (entry.mark.origin != Origin::none || entry.mark.buffers.count(buffer) != 0) return;
  const Blend given = entry.mark.blend;
  for (auto& [storage, other] : entries_) {
    if (other.mark.blend.buffer == buffer) other.mark.blend = {};
  }
  Member& member = *member_of(entry);
  member.reset_to = given.buffer == nullptr && !given.has_rest ? given.number : 0;
  member.before.reset();
  entry.mark.blend = {buffer, 1, 0, false};
  entry.mark.buffers.insert(buffer);
}

void BatchTrace::note_rows(const TracedCall& call, c10::ArrayRef<const c10::IValue> arguments,
                           const at::Tensor& written) {
  const Entry& entry = entry_of(written);
  Member* member = member_of(entry);
  if (member == nullptr || member->is_trained || member->rows_put == 0U) return;
  bool is_known =
      call.puts_rows() && (call.scatters() || written.numel() < entry.member.lock().numel());
  uint64_t rows = distributed::digest(member->rows_put.value_or(1), written.storage_offset());
  rows = distributed::digest(rows, written.numel());
  const auto add_indices = [&](const c10::IValue& value) {
    if (!is_known || !value.isTensor() || !value.toTensor().defined()) return;
    const at::Tensor& indices = value.toTensor();
    // Those that come from the batch may agree between the ranks by chance.
    is_known = can_be_marked(indices) && entry_of(indices).mark.origin == Origin::none;
    const compat::PlainOps plain;
    if (is_known) rows = distributed::digest(rows, checksum_of(indices).item<int64_t>());
  };
  if (is_known && call.scatters()) {
    // index_put has a list after its tensor, and index_copy a dimension and then the indices.
    for (const c10::IValue& each : arguments[1].isList() ? arguments[1].toListRef()
                                                         : c10::ArrayRef<c10::IValue>(arguments[2]))
      add_indices(each);
  }
  member->rows_put = is_known ? rows : 0;
}

void BatchTrace::keep_values(const Entry& entry, int64_t most_elements) {
  Member* member = member_of(entry);
  if (member == nullptr || member->is_trained || member->before.defined()) return;
  const at::Tensor buffer = entry.member.lock();
  const compat::PlainOps plain;
  if (buffer.numel() <= most_elements && !compat::is_proxy(buffer)) member->before = buffer.clone();
}

void BatchTrace::end_call(const Call& call, const at::Tensor& result) {
  const bool is_new =
      std::count(call.storages.begin(), call.storages.end(), storage_key(result)) == 0;
  if (!is_new && !call.writes) return;
  for (const auto& [member, read] : call.reads) {
    if (!call.traced->overwrites()) member->reads.push_back(read);
  }
  Entry& entry = entry_of(result);
  // An update makes no data of a weight.
  if (const Member* own = member_of(entry); own != nullptr && own->is_trained) return;
  Mark mark = call.traced->mark_of(result);
  const at::Tensor member = entry.member.lock();
  const bool is_whole =
      is_new || (member.defined() ? result.numel() >= member.numel()
                                  : result.nbytes() >= compat::storage_as_it_is(result).nbytes());
  entry.is_filled |= is_whole && !call.traced->scatters();
  if (!is_whole) {
    // The rest keeps its values.
    if (entry.mark.origin > mark.origin) mark = entry.mark;
    mark.buffers.insert(entry.mark.buffers.begin(), entry.mark.buffers.end());
    mark.blend = {};
  }
  entry.mark = std::move(mark);
}

bool BatchTrace::is_state(const at::Tensor& buffer, const Entry& entry,
                          const Member& member) const {
  const Mark& mark = entry.mark;
  const std::vector<Read>& reads = member.reads;
  if (const int64_t dimension = dimension_of_examples(buffer, mark); dimension >= 0) {
    if (buffer.size(dimension) == mark.count) return true;
    // A cache with room for a larger batch is read in the batch's rows, and a queue in all.
    const auto has_batchs_rows = [&](const Read& read) {
      for (size_t i = 0; i < read.sizes.size(); ++i) {
        if (read.strides[i] == mark.stride && read.sizes[i] == mark.count) return true;
      }
      return false;
    };
    if (!reads.empty() && std::all_of(reads.begin(), reads.end(), has_batchs_rows)) return true;
    // Otherwise a guess may have taken time for the batch.
    if (dealt_ > 0) return false;
  }
  // With no axis to go by, state is what a pass reads and then replaces.
  const c10::IntArrayRef rows = buffer.sizes().slice(0, buffer.dim() - (buffer.dim() > 1 ? 1 : 0));
  const bool has_rows =
      std::count(rows.begin(), rows.end(), examples()) != 0 || (dealt_ == 0 && buffer.dim() > 1);
  return has_rows && entry.is_filled &&
         std::any_of(reads.begin(), reads.end(),
                     [](const Read& read) { return read.precedes_batch; });
}

Content BatchTrace::content_of(const at::Tensor& buffer) {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(has_contents_, true)) find_contents();
  const Member* member = members_.find(buffer);
  return member != nullptr ? member->content : Content::unknown;
}

void BatchTrace::find_contents() {
  std::vector<Outcome> outcomes;
  members_.for_each([&](const at::Tensor& buffer, Member& member) {
    if (member.is_trained || !can_be_marked(buffer) || entries_.count(storage_key(buffer)) == 0)
      return;
    Entry& entry = entry_of(buffer);
    note_reset(entry);
    member.content = content_alone(buffer, entry, member);
    outcomes.push_back({buffer, entry.mark, member, entry.is_filled});
  });
  find_positions(outcomes);
  find_started_totals(outcomes);
}

/// A position that grew by the batches of all ranks would skip rows of its queue.
void BatchTrace::find_positions(std::vector<Outcome>& outcomes) {
  const auto selects = [&](const Outcome& each) {
    return selecting_.count(compat::identity_of(each.buffer)) != 0;
  };
  const auto counts_examples = [](const Outcome& each) {
    return each.mark.origin == Origin::none && each.member.content == Content::total_of_batch;
  };
  bool has_queue = false, has_ring = false, selects_by_integer = false;
  for (const Outcome& each : outcomes) {
    selects_by_integer |= selects(each) && !each.buffer.is_floating_point();
    const c10::IntArrayRef sizes = each.buffer.sizes();
    if (each.member.content != Content::samples &&
        (each.member.content != Content::state ||
         std::count(sizes.begin(), sizes.end(), examples()) != 0)) {
      continue;
    }
    const std::vector<Read>& reads = each.member.reads;
    has_ring |= !each.is_filled;
    has_queue |= !each.is_filled || std::any_of(reads.begin(), reads.end(), [](const Read& read) {
      return read.precedes_batch;
    });
  }
  for (Outcome& each : outcomes) {
    // If no op shows where a ring's position comes from, it may be read through a pointer.
    each.may_be_position = (has_queue && selects(each)) ||
                           (has_ring && !selects_by_integer && !each.buffer.is_floating_point());
    if (each.may_be_position && counts_examples(each) && each.mark.blend.old == 1)
      histories_[each.buffer].is_position = true;
  }
  const auto is_position = [&](const Outcome& each) {
    const History* history = histories_.find(each.buffer);
    return history != nullptr && history->is_position;
  };
  // With no other count of examples, a position may also be the divisor of the sums.
  const bool has_count = std::any_of(outcomes.begin(), outcomes.end(), [&](const Outcome& each) {
    return counts_examples(each) && !is_position(each);
  });
  for (Outcome& each : outcomes) {
    if (each.mark.origin != Origin::none || !is_position(each)) continue;
    each.may_be_position = true;
    each.member.content = has_count ? Content::unknown : Content::running_count;
  }
}

/// A buffer that is set to a sum or to the batch's size may be the start of a total. But the sum
/// may be of weighted values, and the size any number, so only other totals can show that.
void BatchTrace::find_started_totals(std::vector<Outcome>& outcomes) {
  const auto size = static_cast<double>(examples());
  const auto batches_in = [&](const Outcome& each) {
    const bool may_count = each.mark.origin == Origin::none && !each.may_be_position && size > 1;
    return may_count ? each.member.reset_to.value_or(0) / size : 0;
  };
  std::vector<double> weights;
  bool has_other_count = false;
  for (const Outcome& each : outcomes) {
    const Content content = each.member.content;
    if (content == Content::total_of_batch || content == Content::total_of_data) {
      histories_[each.buffer].was_total = true;
      weights.push_back(weight_in_total(each.mark.blend));
    }
    const double batches = batches_in(each);
    if (is_near(batches, 1)) weights.push_back(1);
    has_other_count |= batches > 1.5 && is_near(batches, std::round(batches));
  }
  bool starts_sum = false;
  for (Outcome& each : outcomes) {
    const Blend& blend = each.mark.blend;
    if (each.member.content != Content::statistic || blend.buffer != nullptr || blend.has_rest ||
        blend.number != 0 || each.buffer.scalar_type() == c10::kBool) {
      continue;
    }
    const History* history = histories_.find(each.buffer);
    const bool has_company = !weights.empty() || (history != nullptr && history->was_total);
    const auto is_its = [&](double weight) { return is_near(blend.sum, weight); };
    if (!(has_company && is_its(1)) && std::none_of(weights.begin(), weights.end(), is_its))
      continue;
    const bool is_sure = !has_other_count && !is_its(1 / size);
    each.member.content = is_sure ? total_of(each.mark) : Content::running_count;
    each.member.starts_total = starts_sum = true;
  }
  for (Outcome& each : outcomes) {
    const Blend& blend = each.mark.blend;
    const bool is_as_set = blend.old == 1 && blend.number == 0 && !blend.has_rest;
    if (starts_sum && is_near(batches_in(each), 1) &&
        (is_as_set || each.member.content == Content::total_of_batch)) {
      each.member.content = Content::total_of_batch;
      each.member.starts_total = true;
    }
  }
}

Content BatchTrace::content_alone(const at::Tensor& buffer, const Entry& entry,
                                  const Member& member) const {
  const Mark& mark = entry.mark;
  if (mark.origin == Origin::examples || mark.origin == Origin::samples)
    return is_state(buffer, entry, member) ? Content::state : Content::samples;
  if (mark.buffers.count(compat::identity_of(buffer)) != 0)
    return content_of_running(buffer, mark, member);
  return mark.origin == Origin::none ? Content::unknown : Content::statistic;
}

/// For a buffer whose values build on its old ones.
Content BatchTrace::content_of_running(const at::Tensor& buffer, const Mark& mark,
                                       const Member& member) const {
  const Blend& blend = mark.blend;
  const bool is_own = blend.buffer == compat::identity_of(buffer);
  const double weight = weight_in_total(blend);
  const bool can_total = is_own && !blend.has_rest && member.before.defined() &&
                         member.before.sizes() == buffer.sizes() &&
                         buffer.scalar_type() != c10::kBool;
  if (mark.origin == Origin::none) {
    if (!is_own) return Content::unknown;
    const double batches = blend.number / (weight * static_cast<double>(examples()));
    // With one example, a count of examples looks like one of steps.
    if (can_total && examples() > 1 && is_near(batches, 1)) return Content::total_of_batch;
    const bool may_count =
        blend.old < 1 ? blend.has_rest || blend.number != 0 : is_near(batches, std::round(batches));
    return may_count && buffer.is_floating_point() ? Content::running_count : Content::unknown;
  }
  if (is_own && blend.extreme != 0) return blend.extreme > 0 ? Content::maximum : Content::minimum;
  if (!mark.has_sums) return Content::statistic;
  // A sum that starts afresh and is then scaled as a whole is a mean.
  if (member.reset_to && (blend.is_quotient || (is_own && blend.old == blend.sum))) {
    if (!is_near(blend.sum, weight)) return Content::statistic;
    // With one example or two, that looks like a total.
    if (is_near(blend.sum * static_cast<double>(examples()), 1)) return Content::running_count;
  }
  if (!can_total || blend.number != 0 || !is_near(blend.sum, weight)) return Content::running_count;
  return total_of(mark);
}

at::Tensor BatchTrace::added_to(const at::Tensor& buffer) {
  const std::lock_guard lock(mutex_);
  const compat::PlainOps plain;
  const Member& member = *members_.find(buffer);
  if (member.starts_total) return buffer.detach().clone();
  const at::Tensor before = member.before.to(buffer.options());
  const double decay = entry_of(buffer).mark.blend.old;
  return decay == 1 ? buffer.sub(before) : buffer.sub(before.mul(decay)).to(buffer.scalar_type());
}

uint64_t BatchTrace::rows_put_in(const at::Tensor& buffer) {
  const std::lock_guard lock(mutex_);
  const Member* member = members_.find(buffer);
  return member != nullptr ? member->rows_put.value_or(0) : 0;
}

}  // namespace mezzo::detail::zero
