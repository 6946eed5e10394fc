#include "autocast/fusion/graph/launch.h"

#include <ATen/Functions.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <cmath>

#include "autocast/context.h"
#include "autocast/fusion/graph/unfused.h"
#include "env/backends.h"
#include "env/entry.h"

namespace mezzo::detail::autocast::graph {
namespace {

namespace fused = kernels::fused;

/// One comparison may fail by chance, as where a sum cancels.
constexpr int kFailuresToGiveWay = 3;

/// Leaves out sizes, addresses and constants, as the generated source does.
Signature signature_of(const fused::Program& program, c10::Device device) {
  size_t hash = c10::get_hash(static_cast<int>(device.type()), program.sizes.size(),
                              program.first_row_dimension, program.first_column_dimension);
  const auto mix = [&](auto... parts) {
    ((hash = c10::hash_combine(hash, static_cast<size_t>(parts))), ...);
  };
  const auto mix_strides = [&](const Affine& function) {
    for (const int64_t stride : function.strides) mix(std::min<int64_t>(stride, 2));
  };
  for (const fused::Instruction& each : program.instructions)
    mix(each.op, each.operands[0], each.operands[1], each.operands[2], each.index);
  for (const fused::Guard& guard : program.guards) mix_strides(guard.position);
  for (const fused::Input& input : program.inputs) {
    mix(input.type, input.guards);
    mix_strides(input.address);
  }
  for (const fused::Output& output : program.outputs) {
    mix(output.type, output.store, output.value);
    mix_strides(output.address);
  }
  return hash;
}

/// The ops whose nodes the kernels compute, that of a result first.
std::vector<env::Cause> causes_of(c10::ArrayRef<Kernel*> kernels) {
  std::vector<NodePtr> results;
  for (const Kernel* kernel : kernels) {
    for (const Result& result : kernel->results) results.push_back(result.node);
  }
  std::vector<env::Cause> causes{results.front()->cause};
  const auto lock = lock_graph();
  for (const NodePtr& node : nodes_under(results)) {
    if (!node->is_stored()) causes.push_back(node->cause);
  }
  return causes;
}

std::vector<at::Tensor> allocate_results(Kernel& kernel, c10::Device device) {
  std::vector<at::Tensor> values;
  for (size_t i = 0; i < kernel.results.size(); ++i) {
    const auto& [node, strides, target] = kernel.results[i];
    if (env::profiler != nullptr) env::profiler->allocate_for(node->cause);
    values.push_back(target.defined()
                         ? target
                         : at::empty_strided(node->sizes, strides,
                                             at::TensorOptions(node->type).device(device)));
    kernel.program.outputs[i].data = values.back().mutable_data_ptr();
  }
  return values;
}

std::vector<at::Tensor> unfused_results(const Kernel& kernel, c10::Device device,
                                        c10::ScalarType precision = c10::kFloat) {
  std::vector<NodePtr> nodes;
  nodes.reserve(kernel.results.size());
  for (const Result& result : kernel.results) nodes.push_back(result.node);
  return compute_unfused(nodes, device, precision);
}

void copy_all(const std::vector<at::Tensor>& sources, const std::vector<at::Tensor>& targets) {
  for (size_t i = 0; i < targets.size(); ++i) targets[i].copy_(sources[i]);
}

/// The norms of the difference and of `expected`. Masks and overflows count as large numbers.
std::pair<double, double> distance_and_size(const at::Tensor& actual, const at::Tensor& expected) {
  const auto norm = [](const at::Tensor& values) {
    return at::linalg_vector_norm(values).item<double>();
  };
  const double distance = norm(actual.to(expected.scalar_type()) - expected), size = norm(expected);
  if (std::isfinite(distance + size)) return {distance, size};
  const auto bounded = [](const at::Tensor& values) {
    return values.to(c10::kFloat).clamp(-1e12, 1e12).nan_to_num(1e12);
  };
  return {norm(bounded(actual) - bounded(expected)), norm(bounded(expected))};
}

bool agrees(const Kernel& kernel, const std::vector<at::Tensor>& actual,
            const std::vector<at::Tensor>& expected, c10::Device device) {
  const auto is_coarse = [](const fused::Instruction& each) {
    return each.op == Op::round_bf16 || each.op == Op::round_fp16 || each.op == Op::select;
  };
  const auto& instructions = kernel.program.instructions;
  const bool may_flip = std::any_of(instructions.begin(), instructions.end(), is_coarse);
  std::vector<at::Tensor> exact;
  for (size_t i = 0; i < actual.size(); ++i) {
    // A last bit of fp32 can decide a rounding or a choice.
    const double tolerance = may_flip || actual[i].scalar_type() != c10::kFloat ? 1e-2 : 1e-4;
    const auto [distance, size] = distance_and_size(actual[i], expected[i]);
    if (distance <= tolerance * size) continue;
    // Where terms cancel, LibTorch's own result is noise too. Inputs that were written are gone.
    if (kernel.results.front().target.defined()) return false;
    if (exact.empty()) exact = unfused_results(kernel, device, c10::kDouble);
    if (distance > 16 * distance_and_size(expected[i], exact[i]).first) return false;
  }
  return true;
}

void record_comparison(Context& context, Signature signature, bool has_agreed,
                       const Kernel& kernel) {
  KernelVerdicts& verdicts = context.kernel_verdicts;
  const std::lock_guard lock(verdicts.mutex);
  if (!has_agreed && ++verdicts.tries[signature] < kFailuresToGiveWay) return;
  verdicts.reached[signature].is_right = has_agreed;
  if (has_agreed || !context.job.is_main_rank()) return;
  std::fprintf(stderr,
               "mezzo: a fused kernel for tensors like %s differs from LibTorch's ops, so those "
               "run instead\n",
               c10::str(c10::IntArrayRef(extent_of(*kernel.results.front().node))).c_str());
}

int64_t bytes_moved_by(const Kernel& kernel) {
  int64_t bytes = kernel.bytes_read;
  for (const Result& result : kernel.results) bytes += result.node->bytes();
  return bytes;
}

}  // namespace

bool is_cast(const Kernel& kernel) {
  const fused::Program& program = kernel.program;
  if (program.instructions.size() != 1 || program.inputs.size() != 1 ||
      program.outputs.size() != 1 || program.sizes.size() != 1 || !program.guards.empty()) {
    return false;
  }
  const fused::Input& input = program.inputs.front();
  const fused::Output& output = program.outputs.front();
  return input.address.strides[0] == 1 && output.address.strides[0] == 1 &&
         output.store == fused::Store::each && input.type != fused::Element::boolean &&
         output.type != fused::Element::boolean;
}

std::vector<at::Tensor> launch_casts(c10::ArrayRef<Kernel*> casts, c10::Device device) {
  const env::ProfiledScope profiled("cast", [&] { return causes_of(casts); });
  const c10::ScalarType from = casts.front()->inputs.front()->type;
  std::vector<at::Tensor> values;
  std::vector<kernels::CopyItem> items;
  int64_t bytes = 0;
  for (Kernel* cast : casts) {
    values.push_back(allocate_results(*cast, device).front());
    const fused::Input& input = cast->program.inputs.front();
    items.push_back(
        {static_cast<const char*>(input.data) + input.address.offset * c10::elementSize(from),
         cast->program.outputs.front().data, cast->program.sizes.front()});
    bytes += bytes_moved_by(*cast);
  }
  const env::KernelEvent event("mezzo::kernel::cast", bytes);
  env::Kernels(device)->cast(items, env::kernel_type(from),
                             env::kernel_type(values.front().scalar_type()));
  return values;
}

std::vector<at::Tensor> launch(Kernel& kernel, c10::Device device) {
  if (is_cast(kernel)) return launch_casts(&kernel, device);
  const env::ProfiledScope profiled("fused kernel", [&] { return causes_of(&kernel); });
  const env::KernelEvent event("mezzo::kernel::fused", bytes_moved_by(kernel));
  std::vector<at::Tensor> values = allocate_results(kernel, device);
  Context& context = env::entry_context<Context>();
  const Signature signature = signature_of(kernel.program, device);
  const std::optional<KernelVerdict> verdict = verdict_on(context, signature);
  const bool is_compared = !verdict && !env::is_capturing_graph(device);
  // A kernel may write its own inputs.
  std::vector<at::Tensor> expected;
  if (is_compared) expected = unfused_results(kernel, device);
  bool is_right = (!verdict || verdict->is_right) && env::try_run(kernel.program, device);
  if (is_right && is_compared) {
    is_right = agrees(kernel, values, expected, device);
    record_comparison(context, signature, is_right, kernel);
  }
  if (!is_right) copy_all(is_compared ? expected : unfused_results(kernel, device), values);
  return values;
}

std::vector<at::Tensor> launch_untested(Kernel& kernel, c10::Device device) {
  std::vector<at::Tensor> values = allocate_results(kernel, device);
  if (!env::try_run(kernel.program, device)) copy_all(unfused_results(kernel, device), values);
  return values;
}

}  // namespace mezzo::detail::autocast::graph
