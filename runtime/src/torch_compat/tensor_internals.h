// What mezzo does to tensors, storages and archives that LibTorch has no public call for.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/serialize/output-archive.h>

#include <string>

namespace mezzo::detail::compat {

/// An address for keys and comparisons. LibTorch's optimizers key their state by it too.
inline void* identity_of(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl(); }
inline const c10::StorageImpl* identity_of(const c10::Storage& storage) {
  return storage.unsafeGetStorageImpl();
}
inline const c10::StorageImpl* identity_of(
    const c10::weak_intrusive_ptr<c10::StorageImpl>& storage) {
  return storage._unsafe_get_target();
}

/// The tensor's storage. Unlike `tensor.storage()`, this does not materialize a lazy tensor.
inline const c10::Storage& storage_as_it_is(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage();
}

/// Unlike `is_alias_of`, it asks for no pointer, so it suits lazy tensors and proxies.
inline bool shares_storage(const at::Tensor& a, const at::Tensor& b) {
  return storage_as_it_is(a) &&
         identity_of(storage_as_it_is(a)) == identity_of(storage_as_it_is(b));
}

inline c10::StorageImpl& impl_of(const c10::Storage& storage) {
  return *storage.unsafeGetStorageImpl();
}

/// It works even if the storage refuses its pointer.
const at::DataPtr& pointer_as_it_is(const c10::StorageImpl& storage);
inline bool has_memory(const c10::StorageImpl& storage) {
  return pointer_as_it_is(storage).get() != nullptr;
}

/// Whether some of a dense tensor's elements lie beyond its storage.
bool exceeds_storage(const at::Tensor& tensor);

/// Tells autograd of a write that no op has made.
inline void bump_version(const at::Tensor& tensor) { tensor.unsafeGetTensorImpl()->bump_version(); }

void set_geometry(const at::Tensor& tensor, c10::IntArrayRef sizes, c10::IntArrayRef strides,
                  int64_t offset);

/// Gives every handle of `tensor` the type and memory of `other`, and no history.
void become(const at::Tensor& tensor, const at::Tensor& other);

/// The very tensors that an archive was given, which it has no call to list.
c10::ivalue::Object& contents_of(torch::serialize::OutputArchive& archive);

/// A seeded CPU generator that is separate from the default one.
at::Generator new_cpu_generator(uint64_t seed);

/// Gives the memory of `source` to `target`, and leaves `source` with none.
void move_memory(const c10::Storage& source, c10::StorageImpl& target);

}  // namespace mezzo::detail::compat
