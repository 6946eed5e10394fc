#include "torch_compat/tensor_internals.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>

#include "torch_compat/version.h"

namespace mezzo::detail::compat {
namespace {

// An explicit instantiation may name a private member, which is the one standard way to reach it.
using torch::serialize::OutputArchive;

torch::jit::Module& module_of(OutputArchive& archive);

template <torch::jit::Module OutputArchive::* Contents>
struct ArchiveAccess {
  friend torch::jit::Module& module_of(OutputArchive& archive) { return archive.*Contents; }
};
template struct ArchiveAccess<&OutputArchive::module_>;

}  // namespace

const at::DataPtr& pointer_as_it_is(const c10::StorageImpl& storage) {
#if MEZZO_TORCH_SINCE(2, 6)
  return const_cast<c10::StorageImpl&>(storage)._mutable_data_ptr_no_checks();
#else
  return storage.data_ptr();
#endif
}

bool exceeds_storage(const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != c10::kStrided || tensor.is_nested()) return false;
  return at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize(),
                                          tensor.storage_offset()) >
         storage_as_it_is(tensor).nbytes();
}

void set_geometry(const at::Tensor& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                  int64_t offset) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
}

void become(const at::Tensor& tensor, const at::Tensor& other) {
  tensor.unsafeGetTensorImpl()->shallow_copy_from(other.getIntrusivePtr());
  tensor.unsafeGetTensorImpl()->set_autograd_meta(nullptr);
}

c10::ivalue::Object& contents_of(OutputArchive& archive) { return *module_of(archive)._ivalue(); }

at::Generator new_cpu_generator(uint64_t seed) { return at::detail::createCPUGenerator(seed); }

void move_memory(const c10::Storage& source, c10::StorageImpl& target) {
  target.set_data_ptr_noswap(source.set_data_ptr(at::DataPtr(nullptr, source.device())));
  target.set_allocator(source.allocator());
  target.set_resizable(source.resizable());
}

}  // namespace mezzo::detail::compat
