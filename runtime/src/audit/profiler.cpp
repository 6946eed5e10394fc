#include "audit/profiler.h"

#include <ATen/record_function.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "audit/context.h"
#include "audit/owners.h"
#include "audit/sites.h"
#include "audit/timeline.h"
#include "autocast/precision/exact_op.h"
#include "env/cpu_allocator.h"
#include "env/device_probes.h"
#include "env/profiler.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/node_origins.h"
#include "torch_compat/views.h"
#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::audit {
namespace {

using record::SliceKind;

/// An op, node, phase or piece of deferred work that a thread is in.
struct Frame {
  /// An op outside regions is taken to be of the forward pass, unless it ends with no node made.
  record::Phase phase() const { return first_node ? record::Phase::forward : given_phase; }
  record::Phase final_phase() const {
    return first_node == compat::next_serial_number() ? given_phase : phase();
  }

  /// Empty if the frame only balances an end(), and has no slice.
  std::optional<SliceKind> kind;
  env::Cause owner = env::kNoCause;
  /// Who holds the memory that is allocated in it.
  env::Cause holder = env::kNoCause;
  record::Phase given_phase = record::Phase::other;
  /// For an op that autograd may record, the serial number that its first node would have.
  std::optional<uint64_t> first_node = {};
  /// Whether it pays for the ops inside it, which are then not recorded.
  bool owns_ops = false;
  const compat::Node* node = nullptr;
  /// The layer that an op's results carry on.
  int layer = 0;
};

struct ProfiledThread {
  const Frame& top() const { return frames.back(); }

  int number = 0;
  std::vector<Frame> frames{Frame()};
  /// When the profiler's own work began, while that lasts.
  std::optional<Timeline::Mark> paused_at;
  /// A custom function makes its node before its ops, so the next op claims from here.
  uint64_t first_unclaimed_node = 0;
  int last_layer = 0;
  compat::WeakTensorMap<int> layers_of_results;
};

/// It is never freed, since tensors are still freed while a thread ends.
ProfiledThread& profiled_thread() {
  static std::atomic<int> count{0};
  thread_local ProfiledThread* thread = nullptr;
  if (thread == nullptr) {
    thread = new ProfiledThread;
    thread->number = count++;
  }
  return *thread;
}

record::Phase recorded_phase(env::Phase phase) {
  if (phase == env::Phase::forward) return record::Phase::forward;
  return phase == env::Phase::backward ? record::Phase::backward : record::Phase::update;
}

std::optional<c10::Device> gpu_among(c10::ArrayRef<c10::IValue> arguments,
                                     const std::vector<at::Tensor>& tensors) {
  for (const c10::IValue& each : arguments) {
    if (each.isDevice() && each.toDevice().is_cuda()) return each.toDevice();
  }
  for (const at::Tensor& each : tensors) {
    if (each.defined() && each.is_cuda()) return each.device();
  }
  return std::nullopt;
}

/// Allocators call it under their own locks. So nothing may allocate or free a tensor, or take
/// another lock, while it holds `mutex_`.
class StepProfiler final : public env::Profiler {
 public:
  explicit StepProfiler(Context& root) : root_(root) {}

  env::Cause current_cause() override { return profiled_thread().top().owner; }

  void begin_phase(std::optional<env::Phase> phase) override {
    ProfiledThread& thread = profiled_thread();
    if (!phase || thread.paused_at || thread.top().owns_ops) return begin_nothing(thread);
    const Unprofiled own_work;
    Frame frame{SliceKind::phase};
    const record::Phase outer = phase_between_ops(thread);
    frame.given_phase = outer == record::Phase::backward ? outer : recorded_phase(*phase);
    if (outer != record::Phase::forward) {
      thread.last_layer = 0;
      thread.layers_of_results = {};
    }
    const CallStack stack = current_call_stack();
    const std::lock_guard lock(mutex_);
    frame.owner = frame.holder = owners_.owner(stack, 0, 0);
    open(thread, frame, 0, {frame.owner});
  }

  void begin_deferred(const char* name,
                      c10::function_ref<std::vector<env::Cause>()> causes_of) override {
    ProfiledThread& thread = profiled_thread();
    if (thread.paused_at) return begin_nothing(thread);
    const Unprofiled own_work;
    std::vector<env::Cause> causes;
    for (const env::Cause each : causes_of()) {
      if (each != env::kNoCause && std::count(causes.begin(), causes.end(), each) == 0)
        causes.push_back(each);
    }
    if (causes.empty()) return begin_nothing(thread);
    Frame frame{SliceKind::deferred, causes.front(), causes.front(), phase_between_ops(thread)};
    frame.owns_ops = true;
    frame.node = thread.top().node;
    const std::lock_guard lock(mutex_);
    open(thread, frame, owners_.number_of(name), std::move(causes));
  }

  void allocate_for(env::Cause cause) override {
    Frame& frame = profiled_thread().frames.back();
    if (frame.kind == SliceKind::deferred && cause != env::kNoCause) frame.holder = cause;
  }

  /// Returns false if the call is not recorded.
  bool begin_call(const at::RecordFunction& call) {
    ProfiledThread& thread = profiled_thread();
    if (thread.paused_at) return false;
    // Autograd reports a node together with its hooks and its sums, as a call that has no schema.
    const compat::Node* node = compat::current_node();
    const bool begins_node = node != nullptr && node != thread.top().node;
    if (!begins_node && (thread.top().owns_ops || !call.operator_name())) return false;
    const Unprofiled own_work;
    begins_node ? begin_node(thread, *node) : begin_op(thread, call);
    return true;
  }

  void end() override { end_call({}); }

  void end_call(c10::ArrayRef<c10::IValue> results) {
    ProfiledThread& thread = profiled_thread();
    const Frame frame = thread.top();
    if (!frame.kind) return thread.frames.pop_back();
    const Unprofiled own_work;
    if (frame.layer != 0) {
      for (const at::Tensor& result : autocast::tensors_among(results)) {
        if (result.defined()) thread.layers_of_results[result] = frame.layer;
      }
    }
    thread.frames.pop_back();
    const std::lock_guard lock(mutex_);
    timeline_.close(thread.number, *thread.paused_at, frame.final_phase());
    if (frame.kind != SliceKind::op && frame.kind != SliceKind::node) return;
    thread.first_unclaimed_node = compat::next_serial_number();
    if (thread.top().owns_ops) nodes_.claim_from(thread.first_unclaimed_node, thread.top().owner);
  }

  void on_allocation(c10::Device device, const void* memory, size_t bytes) override {
    const ProfiledThread& thread = profiled_thread();
    // Memory that no op allocates, as in torch::load, has only its line.
    const bool is_in_op = thread.top().owns_ops;
    const CallStack stack = is_in_op ? CallStack() : current_call_stack();
    const record::Phase phase = phase_between_ops(thread);
    const std::lock_guard lock(mutex_);
    const env::Cause holder = is_in_op ? thread.top().holder : owners_.owner(stack, 0, 0);
    timeline_.allocate(thread.number, device, memory, {holder, phase, static_cast<int64_t>(bytes)});
  }

  void on_free(const void* memory) override {
    const int thread = profiled_thread().number;
    const std::lock_guard lock(mutex_);
    timeline_.free(thread, memory);
  }

  /// Returns false if the thread was paused already.
  bool pause() {
    ProfiledThread& thread = profiled_thread();
    if (thread.paused_at) return false;
    const std::lock_guard lock(mutex_);
    thread.paused_at = timeline_.mark(thread.number);
    return true;
  }

  void resume() {
    ProfiledThread& thread = profiled_thread();
    const std::lock_guard lock(mutex_);
    timeline_.cut(thread.number, compat::is_in_backward_pass(), *thread.paused_at,
                  timeline_.mark(thread.number));
    thread.paused_at.reset();
  }

  record::Profile turn(c10::Device device) {
    const ProfiledThread& thread = profiled_thread();
    const std::vector<std::pair<const void*, std::string>> weights = layers_of_weights();
    const std::lock_guard lock(mutex_);
    record::Profile profile;
    if (timeline_.is_on()) {
      const Timeline::Mark now = timeline_.mark(thread.number);
      timeline_.cut(thread.number, false, *thread.paused_at, now);
      timeline_.finish_step(thread.number, now, profile);
      owners_.take_new(profile);
    }
    for (const auto& [memory, layer] : weights) {
      if (int* owner = timeline_.owner_of_block(memory))
        *owner = owners_.with_layer(*owner, owners_.number_of(layer));
    }
    timeline_.start_step(thread.number, device);
    return profile;
  }

 private:
  /// A GPU's autograd thread is in no phase of its own, but it runs callbacks outside any node.
  static record::Phase phase_between_ops(const ProfiledThread& thread) {
    return compat::is_in_backward_pass() ? record::Phase::backward : thread.top().phase();
  }

  static void begin_nothing(ProfiledThread& thread) {
    thread.frames.push_back(thread.top());
    thread.frames.back().kind.reset();
  }

  void open(ProfiledThread& thread, Frame frame, int name, std::vector<env::Cause> owners) {
    if (frame.node == nullptr) frame.node = thread.top().node;
    timeline_.open({*frame.kind, frame.phase(), name, std::move(owners), thread.number,
                    /*depth=*/0, *thread.paused_at});
    thread.frames.push_back(frame);
  }

  void begin_node(ProfiledThread& thread, const compat::Node& node) {
    Frame frame{SliceKind::node};
    frame.given_phase = record::Phase::backward;
    frame.owns_ops = !is_recomputation(node);
    frame.node = &node;
    thread.last_layer = 0;
    thread.first_unclaimed_node = compat::next_serial_number();
    const std::lock_guard lock(mutex_);
    frame.owner = frame.holder = nodes_.owner_of(node);
    nodes_.claim_from(thread.first_unclaimed_node, frame.owner);
    open(thread, frame, owners_.number_of(node.name()), {frame.owner});
  }

  void begin_op(ProfiledThread& thread, const at::RecordFunction& op) {
    const c10::ArrayRef<c10::IValue> arguments(op.inputs().data(), op.inputs().size());
    const std::vector<at::Tensor> inputs = autocast::tensors_among(arguments);
    if (const std::optional<c10::Device> gpu = gpu_among(arguments, inputs))
      std::call_once(watches_gpus_, [&] { env::report_gpu_memory(*this, *gpu); });
    const auto has_gradient = [](const at::Tensor& each) {
      return each.defined() && each.requires_grad();
    };
    const bool may_make_node =
        c10::GradMode::is_enabled() && std::any_of(inputs.begin(), inputs.end(), has_gradient);
    Frame frame{SliceKind::op};
    frame.owns_ops = true;
    frame.given_phase = phase_between_ops(thread);
    if (may_make_node && frame.given_phase != record::Phase::backward)
      frame.first_node = compat::next_serial_number();
    const bool is_in_model = may_make_node || frame.given_phase == record::Phase::forward;
    std::string name = op.name();
    if (name.rfind("aten::", 0) == 0) name.erase(0, name.rfind(':') + 1);
    const std::string used = layer_among(root_, inputs);
    const CallStack stack = current_call_stack();

    const std::lock_guard lock(mutex_);
    const int name_number = owners_.number_of(name);
    int layer = owners_.number_of(used);
    if (is_in_model) frame.layer = layer = follow_layers(thread, layer, inputs);
    frame.owner = frame.holder = owners_.owner(stack, name_number, layer);
    // An optimizer's state is like its parameter, but most of an update's ops name no parameter.
    if (!is_in_model && frame.given_phase == record::Phase::update)
      frame.owner = owners_.with_layer(frame.owner, 0);
    nodes_.claim_from(thread.first_unclaimed_node, frame.owner);
    for (const at::Tensor& input : inputs) {
      if (is_in_model && has_gradient(input) && compat::is_weight(input))
        nodes_.claim_leaf(compat::base_of(input), frame.owner);
    }
    open(thread, frame, name_number, {frame.owner});
  }

  /// The rule of SiteNamer: the layer that the op uses, or that of its only input, or the last one.
  static int follow_layers(ProfiledThread& thread, int used,
                           const std::vector<at::Tensor>& inputs) {
    if (used != 0) return thread.last_layer = used;
    const int* inherited = inputs.size() == 1 ? thread.layers_of_results.find(inputs[0]) : nullptr;
    return inherited != nullptr ? *inherited : thread.last_layer;
  }

  /// A weight is allocated before it has a name.
  std::vector<std::pair<const void*, std::string>> layers_of_weights() {
    std::vector<std::pair<const void*, std::string>> found;
    for (const auto& [weight, state] : root_.params.all()) {
      const c10::Storage& storage = compat::storage_as_it_is(weight);
      if (std::string layer = layer_among(root_, {weight}); storage && !layer.empty())
        found.emplace_back(compat::pointer_as_it_is(compat::impl_of(storage)).get(), layer);
    }
    // Layers that share a block must get the same one in every run.
    std::sort(found.begin(), found.end(), std::greater<>());
    return found;
  }

  Context& root_;
  std::once_flag watches_gpus_;
  std::mutex mutex_;
  OwnerTable owners_;
  NodeOwners nodes_;
  Timeline timeline_;
};

StepProfiler& step_profiler() { return static_cast<StepProfiler&>(*env::profiler); }

struct RecordedCall final : at::ObserverContext {};

std::unique_ptr<at::ObserverContext> on_call_start(const at::RecordFunction& call) {
  return step_profiler().begin_call(call) ? std::make_unique<RecordedCall>() : nullptr;
}

void on_call_end(const at::RecordFunction& call, at::ObserverContext* recorded) {
  if (recorded != nullptr) step_profiler().end_call(call.outputs());
}

}  // namespace

void start_profiling(Context& root) {
  env::profiler = new StepProfiler(root);
  env::report_cpu_memory();
  at::addGlobalCallback(at::RecordFunctionCallback(on_call_start, on_call_end)
                            .needsInputs(true)
                            .needsOutputs(true)
                            .scopes({at::RecordScope::FUNCTION}));
}

Unprofiled::Unprofiled() : is_outermost_(env::profiler != nullptr && step_profiler().pause()) {}

Unprofiled::~Unprofiled() {
  if (is_outermost_) step_profiler().resume();
}

record::Profile turn_profile(c10::Device device) { return step_profiler().turn(device); }

}  // namespace mezzo::detail::audit
