#include <ATen/ops/view_as_real.h>

#include "audit/path_redirection.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/frozen.h"
#include "checkpoint/json.h"
#include "checkpoint/named_weights.h"
#include "checkpoint/refusal.h"
#include "checkpoint/replacement.h"
#include "checkpoint/safetensors.h"
#include "distributed/collectives.h"
#include "env/backends.h"
#include "mezzo/autocast.h"
#include "mezzo/checkpoint.h"
#include "torch_compat/archive_writer.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::checkpoint {
namespace {

// A tied weight is written under each name, so that Python's load_state_dict finds them all.
void export_safetensors(Context& context, const torch::nn::Module& model,
                        const ExportOptions& options, OutputFile& file) {
  Weights weights = weights_of_model(model);
  Metadata metadata;
  if (!options.frozen) {
    const Weights frozen = take_frozen(context, weights, /*optimizer=*/nullptr);
    metadata[kFrozenKey] = Json(checksums_of(context, frozen)).dump();
  }
  std::vector<NamedTensor> tensors;
  for (const Weight& weight : weights) {
    at::Tensor values = precise_values(context, weight.tensor);
    const bool is_narrowed =
        options.dtype != c10::kFloat && values.is_floating_point() && values.element_size() > 1;
    if (values.is_complex() && values.scalar_type() != c10::kComplexFloat) {
      values = at::view_as_real(values.resolve_conj());
    }
    tensors.push_back({unescaped(weight.name), values,
                       is_narrowed ? options.dtype : upcast(values.scalar_type())});
  }
  write_safetensors(file, std::move(tensors), metadata);
}

void export_archive(const torch::nn::Module& model, const Path& path, OutputFile& file) {
  torch::serialize::OutputArchive archive(std::make_shared<torch::jit::CompilationUnit>());
  mezzo::save(model, archive);
  compat::write_archive(archive, path, [&](std::string_view bytes) { file.write(bytes); });
}

void export_to(Context& context, const torch::nn::Module& model, const Path& path,
               const ExportOptions& options) {
  if (options.dtype != c10::kFloat && !env::is_16_bit(options.dtype)) {
    refuse("the dtype is ", options.dtype, ".\nUse torch::kFloat, kBFloat16 or kHalf.");
  }
  const bool is_safetensors = path.extension() == ".safetensors";
  if (!is_safetensors && (options.dtype != c10::kFloat || !options.frozen)) {
    refuse("torch::load needs every weight, in fp32.\nEnd the name in \".safetensors\".");
  }
  make_folders(std::filesystem::weakly_canonical(std::filesystem::absolute(path)).parent_path());
  const compat::PlainOps plain;
  const bool is_written = replace_file(path, [&](OutputFile& file) {
    is_safetensors ? export_safetensors(context, model, options, file)
                   : export_archive(model, path, file);
  });
  if (!is_written) refuse("that is not the name of a regular file that this user may replace.");
}

}  // namespace

void export_weights(Context& context, const torch::nn::Module& model, const std::string& path,
                    const ExportOptions& options) {
  distributed::write_on_one_rank(context, path, [&] {
    attempt("export the weights to '" + path + "'",
            [&] { export_to(context, model, audit::path_to_write(context, path), options); });
  });
}

}  // namespace mezzo::detail::checkpoint
