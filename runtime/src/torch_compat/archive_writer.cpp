#include "torch_compat/archive_writer.h"

#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/serialization/export.h>

#include <exception>
#include <filesystem>

#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::compat {
namespace {

using caffe2::serialize::PyTorchStreamWriter;

std::string& folder_in_zip(PyTorchStreamWriter& writer);

template <std::string PyTorchStreamWriter::* Name>
struct WriterAccess {
  friend std::string& folder_in_zip(PyTorchStreamWriter& writer) { return writer.*Name; }
};
template struct WriterAccess<&PyTorchStreamWriter::archive_name_plus_slash_>;

}  // namespace

void write_archive(torch::serialize::OutputArchive& archive, const std::string& path,
                   c10::function_ref<void(std::string_view)> write) {
  // LibTorch's writer goes on writing in its destructor, where a failure would end the process.
  std::exception_ptr failure;
  {
    PyTorchStreamWriter writer([&](const void* bytes, size_t count) {
      try {
        if (!failure) write({static_cast<const char*>(bytes), count});
      } catch (...) {
        failure = std::current_exception();
      }
      return count;
    });
    folder_in_zip(writer) = std::filesystem::path(path).stem().string() + "/";
    const torch::jit::Module contents(
        c10::intrusive_ptr<c10::ivalue::Object>::reclaim_copy(&contents_of(archive)));
    torch::jit::ScriptModuleSerializer(writer).serialize(contents, {}, /*bytecode_format=*/false,
                                                         /*save_mobile_debug_info=*/false);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace mezzo::detail::compat
