#include "audit/recorder.h"

#include <malloc.h>
#include <torch/cuda.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "audit/context.h"
#include "audit/profiler.h"
#include "audit/sketch.h"
#include "env/cpu_allocator.h"
#include "env/hardware.h"
#include "env/profiler.h"
#include "env/resident_memory.h"
#include "env/settings.h"
#include "params/param_state.h"
#include "torch_compat/gpu_memory.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::audit {
namespace {

int64_t peak_bytes_on(c10::Device device) {
  if (device.is_cuda()) return compat::peak_gpu_bytes(device);
  return static_cast<int64_t>(env::peak_resident_bytes());
}

/// Leaves out of the peak what the program needed only to load its weights and data.
void restart_peak_on(c10::Device device) {
  if (device.is_cuda()) return compat::reset_peak_gpu_bytes(device);
  env::cpu_pages().release_spares();
#ifdef __GLIBC__
  malloc_trim(0);
#endif
  env::reset_peak_resident_bytes();
}

record::Setup setup_on(Context& context, c10::Device device) {
  const env::Hardware hardware = env::detect_hardware();
  const env::Processor& processor = device.is_cuda() && hardware.gpu ? *hardware.gpu : hardware.cpu;
  const Precision precision = context.settings().precision;
  return {env::name_of(precision), processor.name, !env::is_native(precision, processor),
          context.settings().lowers_all};
}

}  // namespace

/// Stops the step's clock, once the device has caught up.
class StepRecorder::Pause {
 public:
  Pause(StepRecorder& recorder, const std::vector<at::Tensor>& tensors)
      : recorder_(recorder), lock_(recorder.mutex_) {
    for (const at::Tensor& tensor : tensors) {
      if (tensor.defined() && tensor.is_cuda()) recorder.device_ = tensor.device();
    }
    if (recorder.device_.is_cuda()) torch::cuda::synchronize(recorder.device_.index());
    recorder.step_.seconds +=
        std::chrono::duration<double>(Clock::now() - recorder.resumed_).count();
  }
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause() { recorder_.resumed_ = Clock::now(); }

 private:
  Unprofiled unprofiled_;
  StepRecorder& recorder_;
  std::lock_guard<std::mutex> lock_;
  compat::PlainOps plain_;
};

void StepRecorder::add_losses(const std::vector<at::Tensor>& roots) {
  const Pause pause(*this, roots);
  for (const at::Tensor& root : roots) {
    if (root.defined() && root.numel() == 1 && root.is_floating_point()) {
      step_.losses.push_back(root.item<double>());
    }
  }
}

// An optimizer is known by its parameters, since a program may make a new one for each epoch.
void StepRecorder::introduce(Context& context, const std::vector<at::Tensor>& parameters) {
  std::optional<int> optimizer;
  for (const at::Tensor& parameter : parameters) {
    if (const auto& known = context.params.of(parameter).audited; known && !optimizer)
      optimizer = known->optimizer;
  }
  step_.optimizer = optimizer ? *optimizer : optimizers_++;
  for (const at::Tensor& parameter : parameters) {
    auto& known = context.params.of(parameter).audited;
    if (known) continue;
    known = params::AuditedParam{parameters_++, step_.optimizer, false};
    context.channel.send(record::Parameter{context.params.name_of(parameter),
                                           parameter.sizes().vec(), step_.optimizer});
  }
}

void StepRecorder::add_gradients(Context& context, const std::vector<at::Tensor>& parameters,
                                 const std::vector<at::Tensor>& gradients) {
  const Pause pause(*this, parameters);
  introduce(context, parameters);
  if (context.job.place().rank != 0 || context.channel.request().traces ||
      context.channel.request().is_brief)
    return;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!gradients[i].defined()) continue;
    step_.gradients.push_back(
        sketch_of(gradients[i], context.params.of(parameters[i]).audited->number));
  }
}

void StepRecorder::nudge(Context& context, const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : parameters) {
    if (std::exchange(context.params.of(parameter).audited->was_nudged, true) ||
        !parameter.requires_grad())
      continue;
    // Through an alias with a version of its own, since a graph may have saved the parameter.
    parameter.variable_data().mul_(1 + double{std::numeric_limits<float>::epsilon()});
  }
}

void StepRecorder::finish_step(Context& context, const std::vector<at::Tensor>& parameters,
                               bool skipped, double scale) {
  const Pause pause(*this, parameters);
  introduce(context, parameters);
  if (context.channel.request().nudges) nudge(context, parameters);
  step_.skipped = skipped;
  step_.scale = scale;
  send_step(context);
}

void StepRecorder::add_results(Context& context, const std::vector<at::Tensor>& results) {
  ++regions_;
  if (!context.channel.request().infers) return;
  const Pause pause(*this, results);
  for (size_t i = 0; i < results.size(); ++i) {
    const at::Tensor& result = results[i];
    if (static_cast<int>(i) == parameters_) {
      context.channel.send(
          record::Parameter{c10::str("result ", ++parameters_), result.sizes().vec(), 0});
    }
    if (context.job.place().rank != 0 || context.channel.request().traces ||
        context.channel.request().is_brief || result.is_complex())
      continue;
    // Removes masks and the mean, which would hide the differences that the program acts on.
    const at::Tensor values = result.to(c10::kFloat).nan_to_num(std::nan(""), INFINITY, 0);
    const bool has_spread = values.numel() >= 8 && values.std().item<double>() > 0;
    step_.gradients.push_back(
        sketch_of(has_spread ? values - values.mean() : values, static_cast<int>(i)));
  }
  send_step(context);
}

void StepRecorder::add_decision(Context& context, const autocast::Decision& decision) {
  context.channel.send(record::Decision{steps_, decision.name, decision.reason});
}

void StepRecorder::send_step(Context& context) {
  if (steps_ == 0) context.channel.send(setup_on(context, device_));
  step_.regions = regions_.exchange(0);
  step_.peak_bytes = peak_bytes_on(device_);
  if (steps_ == 0) restart_peak_on(device_);
  if (env::profiler != nullptr && steps_ + 1 >= context.channel.request().profiles_after)
    step_.profile = turn_profile(device_);
  step_.values = context.site_table.finish_step();
  context.channel.send(std::exchange(step_, {}));
  if (++steps_ == context.channel.request().steps) context.channel.end_run();
}

bool StepRecorder::withholds_step(Context& context) {
  const std::lock_guard lock(mutex_);
  const std::vector<int>& withheld = context.channel.request().withheld;
  return std::find(withheld.begin(), withheld.end(), steps_) != withheld.end();
}

}  // namespace mezzo::detail::audit
