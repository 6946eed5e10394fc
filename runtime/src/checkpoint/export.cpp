#include <ATen/ops/view_as_real.h>

#include <exception>

#include "audit/path_redirection.h"
#include "checkpoint/context.h"
#include "checkpoint/files.h"
#include "checkpoint/manifest.h"
#include "checkpoint/named_weights.h"
#include "checkpoint/refusal.h"
#include "checkpoint/safetensors.h"
#include "distributed/collectives.h"
#include "mezzo/autocast.h"
#include "mezzo/checkpoint.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::checkpoint {
namespace {

// A tied weight is written under each name, so that Python's load_state_dict finds them all.
void export_safetensors(Context& context, const torch::nn::Module& model, OutputFile& file) {
  std::vector<NamedTensor> tensors;
  for (const Weight& weight : weights_of_model(model)) {
    at::Tensor values = precise_values(context, weight.tensor);
    if (values.is_complex() && values.scalar_type() != c10::kComplexFloat) {
      values = at::view_as_real(values.resolve_conj());
    }
    tensors.push_back({unescaped(weight.name), values, upcast(values.scalar_type())});
  }
  write_safetensors(file, std::move(tensors));
}

void export_archive(const torch::nn::Module& model, OutputFile& file) {
  torch::serialize::OutputArchive archive(std::make_shared<torch::jit::CompilationUnit>());
  mezzo::save(model, archive);
  // LibTorch's writer goes on writing in its destructor, where a failure would end the process.
  std::exception_ptr failure;
  archive.save_to([&](const void* bytes, size_t count) {
    try {
      if (!failure) file.write({static_cast<const char*>(bytes), count});
    } catch (...) {
      failure = std::current_exception();
    }
    return count;
  });
  if (failure) std::rethrow_exception(failure);
}

void export_to(Context& context, const torch::nn::Module& model, const Path& path) {
  namespace fs = std::filesystem;
  // A link is written through, as it is by torch::save.
  const Path target = fs::weakly_canonical(fs::absolute(path));
  if (!target.has_filename() || (fs::exists(target) && !fs::is_regular_file(target))) {
    refuse("that is not the name of a regular file.");
  }
  const Path folder = target.parent_path(), draft = target.string() + ".mezzo-saving";
  make_folders(folder);
  const FolderLock lock(folder, FolderLock::For::writing);
  fs::remove(draft);
  try {
    const compat::PlainOps plain;
    OutputFile file(draft);
    path.extension() == ".safetensors" ? export_safetensors(context, model, file)
                                       : export_archive(model, file);
    file.finish();
    fs::rename(draft, target);
  } catch (...) {
    std::error_code ignored;
    fs::remove(draft, ignored);
    throw;
  }
  sync_folder(folder);
}

}  // namespace

void export_weights(Context& context, const torch::nn::Module& model, const std::string& path) {
  distributed::write_on_one_rank(context, path, [&] {
    attempt("export the weights to '" + path + "'",
            [&] { export_to(context, model, audit::path_to_write(context, path)); });
  });
}

}  // namespace mezzo::detail::checkpoint
