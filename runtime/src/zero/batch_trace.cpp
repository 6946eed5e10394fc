#include "zero/batch_trace.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "autocast/op_traits.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"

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
      call->reads.emplace_back(member, Read{tensor.sizes().vec(), tensor.strides().vec(),
                                            entry.mark.origin == Origin::none});
      if (!member->is_weight) keep_values(entry, kLargestRead);
    }
    return entry.mark;
  });
  for (const size_t i : traits.written) {
    if (arguments[i].isTensor() && can_be_marked(arguments[i].toTensor()))
      keep_values(entry_of(arguments[i].toTensor()), kLargestWritten);
  }
  return call;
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
  const Member* member = members_.find(buffer);
  if (member == nullptr || entries_.count(storage_key(buffer)) == 0) return Content::unknown;
  const Entry& entry = entry_of(buffer);
  const Mark& mark = entry.mark;
  if (mark.origin == Origin::examples || mark.origin == Origin::samples)
    return is_state(buffer, entry, *member) ? Content::state : Content::samples;
  if (mark.buffers.count(compat::identity_of(buffer)) != 0)
    return content_of_running(buffer, mark, *member);
  return mark.origin == Origin::none ? Content::unknown : Content::statistic;
}

/// For a buffer whose values build on its old ones.
Content BatchTrace::content_of_running(const at::Tensor& buffer, const Mark& mark,
                                       const Member& member) const {
  const Blend& blend = mark.blend;
  const bool is_own = blend.buffer == compat::identity_of(buffer);
  // The weight of a sum in a total. A smaller one may hide a division by the batch's size.
  const double weight = blend.old == 1 ? 1 : 1 - blend.old;
  const auto is_near = [](double a, double b) { return b > 0 && std::abs(a - b) < 1e-3 * b; };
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
  if (!can_total || blend.number != 0 || !is_near(blend.sum, weight)) return Content::running_count;
  return mark.sums_samples ? Content::total_of_data : Content::total_of_batch;
}

at::Tensor BatchTrace::added_to(const at::Tensor& buffer) {
  const std::lock_guard lock(mutex_);
  const compat::PlainOps plain;
  const at::Tensor before = members_.find(buffer)->before.to(buffer.options());
  const double decay = entry_of(buffer).mark.blend.old;
  return decay == 1 ? buffer.sub(before) : buffer.sub(before.mul(decay)).to(buffer.scalar_type());
}

}  // namespace mezzo::detail::zero
