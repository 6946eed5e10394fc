#include "mezzo/checkpoint.h"

#include <utility>

#include "api/context.h"
#include "audit/path_redirection.h"
#include "autocast/frozen_weights.h"
#include "autocast/precision/decisions.h"
#include "checkpoint/refusal.h"
#include "checkpoint/replacement.h"
#include "checkpoint/run_state.h"
#include "distributed/collectives.h"
#include "mezzo/error.h"
#include "mezzo/upcast.h"
#include "optim/parameters.h"
#include "params/param_state.h"
#include "torch_compat/archive_writer.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"
#include "zero/loading.h"

namespace mezzo::detail {
namespace {

using torch::serialize::OutputArchive;

constexpr const char* kDecisionsKey = "mezzo_precision";

/// Whether `tensor` has the run's 16-bit type. Under fp32 none has, so 16-bit tensors stay as they
/// are.
bool has_run_type(Context& context, const at::Tensor& tensor) {
  return tensor.defined() && !context.settings().is_fp32() &&
         tensor.scalar_type() == context.settings().low_type();
}

void widen_tensor(Context& context, at::Tensor& tensor, bool to_host) {
  at::Tensor wide = context.storage_of(tensor).read_master(tensor);
  if (const at::Tensor source = wide.defined() ? wide : tensor; compat::is_proxy(source)) {
    wide = compat::with_own_memory(source).to(to_host ? c10::kCPU : source.device(),
                                              upcast(source.scalar_type()));
  }
  if (!wide.defined() && context.masters.in_use() && has_run_type(context, tensor))
    wide = tensor.to(c10::kFloat);
  if (wide.defined()) tensor = wide.set_requires_grad(tensor.requires_grad());
}

void edit_slots(c10::ivalue::Object& object, TensorEdit edit) {
  for (size_t i = 0; i < object.slots().size(); ++i) {
    c10::IValue value = object.getSlot(i);
    if (value.isModule()) {
      edit_slots(*value.toObject(), edit);
    } else {
      edit_ivalue(value, edit);
      object.setSlot(i, std::move(value));
    }
  }
}

// Old versions of LibTorch give an fp32 tensor the bytes of a 16-bit one, and read past them.
void require_whole(const std::vector<at::Tensor>& tensors) {
  for (const at::Tensor& tensor : tensors) {
    if (!compat::exceeds_storage(tensor)) continue;
    throw Error(c10::str("the file has too few bytes for a ", tensor.scalar_type(),
                         " tensor of shape ", tensor.sizes(),
                         ".\nIf it holds 16-bit weights, load it before the model is lowered."));
  }
}

// LibTorch gives each tensor the file's bytes whatever its own type, so all must be fp32 first.
void load_tensors(Context& context, const std::vector<at::Tensor>& tensors,
                  c10::function_ref<void()> read) {
  for (const at::Tensor& tensor : tensors)
    context.masters.register_if_cloned(tensor, context.settings());
  std::vector<std::pair<at::Tensor, at::Tensor>> others_before;
  {
    const compat::PlainOps plain;
    for (const at::Tensor& tensor : tensors) {
      if (!tensor.defined() || context.masters.find(tensor).defined()) continue;
      others_before.emplace_back(tensor, tensor.variable_data());
    }
    for (const auto& [tensor, before] : others_before) {
      if (has_run_type(context, before)) tensor.set_data(before.to(c10::kFloat));
    }
  }
  const std::vector<at::Tensor> widened = context.masters.widen(tensors);
  try {
    read();
    require_whole(tensors);
  } catch (...) {
    context.masters.narrow(widened, /*keep_new_data=*/false);
    for (const auto& [tensor, before] : others_before) tensor.set_data(before);
    throw;
  }
  context.masters.narrow(widened);
  const compat::PlainOps plain;
  for (const auto& [tensor, before] : others_before) {
    if (has_run_type(context, before)) tensor.set_data(tensor.to(before.scalar_type()));
  }
  context.buffer_journal.renew_guards();
}

void load_values(Context& context, const std::vector<at::Tensor>& tensors,
                 c10::function_ref<void()> read) {
  zero::load_on_all_ranks(context, tensors, [&] {
    context.masters.in_use() ? load_tensors(context, tensors, read) : read();
  });
}

/// Whether the full tensors are too large to gather on a GPU. If they fit, they stay there, so that
/// the file loads as the original program's would.
bool must_go_to_host(c10::ivalue::Object& contents) {
  constexpr int64_t kMostElementsOnDevice = int64_t{1} << 29;
  int64_t elements = 0;
  edit_slots(contents,
             [&](at::Tensor& each) { elements += compat::is_proxy(each) ? each.numel() : 0; });
  return elements > kMostElementsOnDevice;
}

/// The context of the engine that owns `optimizer`, or else the current one.
Context& context_of(const torch::optim::Optimizer& optimizer) {
  const std::shared_ptr<Context> engine =
      params::engine_of(current_context(), optim::first_parameter_of(optimizer));
  return engine ? *engine : current_context();
}

void write_to_path(OutputArchive& archive, const std::string& path) {
  const bool is_written = checkpoint::attempt("save '" + path + "'", [&] {
    return checkpoint::replace_file(path, [&](checkpoint::OutputFile& file) {
      compat::write_archive(archive, path, [&](std::string_view bytes) { file.write(bytes); });
    });
  });
  // LibTorch writes to a device or a pipe, and has its own errors for a bad path.
  if (!is_written) archive.save_to(path);
}

}  // namespace

void widen_archive(OutputArchive& archive) {
  Context& context = current_context();
  const compat::PlainOps plain;
  c10::ivalue::Object& contents = compat::contents_of(archive);
  // Copies of all frozen weights would take more memory than the original ever had.
  edit_slots(contents, [&](const at::Tensor& tensor) { autocast::join_for_now(context, tensor); });
  if (!context.masters.in_use() && !context.params.has_distributed()) return;
  const bool to_host = must_go_to_host(contents);
  edit_slots(contents, [&](at::Tensor& tensor) { widen_tensor(context, tensor, to_host); });
}

void save_to_file(OutputArchive& archive, const std::string& path) {
  Context& context = current_context();
  distributed::write_on_one_rank(context, path, [&] {
    widen_archive(archive);
    write_to_path(archive, audit::path_to_write(context, path));
  });
}

void write_run(const torch::optim::Optimizer& optimizer, OutputArchive& archive) {
  Context& context = context_of(optimizer);
  if (const std::string saved = autocast::saved_decisions(context); !saved.empty())
    archive.write(kDecisionsKey, c10::IValue(saved));
  // An engine resumes from its own checkpoints.
  if (&context == &context.root()) checkpoint::write_run_state(context, optimizer, archive);
}

void read_run(const torch::optim::Optimizer& optimizer, torch::serialize::InputArchive& archive) {
  Context& context = context_of(optimizer);
  c10::IValue saved;
  if (archive.try_read(kDecisionsKey, saved))
    autocast::restore_decisions(context, saved.toStringRef());
  if (&context == &context.root()) checkpoint::read_run_state(context, optimizer, archive);
}

std::string file_to_load(const std::string& path) {
  Context& context = current_context();
  return audit::path_to_read(context, path);
}

void load_into(const torch::nn::Module& model, c10::function_ref<void()> read) {
  Context& context = current_context();
  std::vector<at::Tensor> tensors = model.parameters();
  for (const at::Tensor& buffer : model.buffers()) tensors.push_back(buffer);
  load_values(context, tensors, read);
}

void load_into(const torch::optim::Optimizer& optimizer, c10::function_ref<void()> read) {
  Context& context = current_context();
  load_values(context, optim::parameters_of(optimizer), read);
  zero::bring_state_home(context, optimizer);
}

void load_into(const at::Tensor& tensor, c10::function_ref<void()> read) {
  Context& context = current_context();
  load_values(context, {tensor}, read);
}

void load_into_any(c10::function_ref<void()> read) {
  Context& context = current_context();
  std::vector<at::Tensor> parameters = context.masters.lowered_parameters();
  for (const std::shared_ptr<params::ParamState>& state : context.params.distributed()) {
    parameters.push_back(state->parameter.lock());
  }
  load_values(context, optim::distinct(parameters), read);
}

}  // namespace mezzo::detail
