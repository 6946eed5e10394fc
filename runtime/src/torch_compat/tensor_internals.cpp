#include "torch_compat/tensor_internals.h"

#include <ATen/CPUGeneratorImpl.h>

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

bool& refuses_pointer(c10::StorageImpl& storage);

template <bool c10::StorageImpl::* Flag>
struct StorageAccess {
  friend bool& refuses_pointer(c10::StorageImpl& storage) { return storage.*Flag; }
};
template struct StorageAccess<&c10::StorageImpl::throw_on_immutable_data_ptr_>;

}  // namespace

bool has_memory(const c10::StorageImpl& storage) {
  return const_cast<c10::StorageImpl&>(storage)._mutable_data_ptr_no_checks().get() != nullptr;
}

void set_geometry(const at::Tensor& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                  int64_t offset) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides, offset);
}

void become(const at::Tensor& tensor, const at::Tensor& other) {
  tensor.unsafeGetTensorImpl()->shallow_copy_from(other.getIntrusivePtr());
  tensor.unsafeGetTensorImpl()->set_autograd_meta(nullptr);
}

void set_refuses_pointer(c10::StorageImpl& storage, bool refuses) {
  refuses_pointer(storage) = refuses;
}

c10::ivalue::Object& contents_of(OutputArchive& archive) { return *module_of(archive)._ivalue(); }

at::Generator new_cpu_generator(uint64_t seed) { return at::detail::createCPUGenerator(seed); }

void move_memory(const c10::Storage& source, c10::StorageImpl& target) {
  target.set_data_ptr_noswap(source.set_data_ptr(at::DataPtr(nullptr, source.device())));
  target.set_allocator(source.allocator());
  target.set_resizable(source.resizable());
}

}  // namespace mezzo::detail::compat
