#include "torch_compat/refusing_storage.h"

#include <utility>

#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::compat {

#if MEZZO_TORCH_SINCE(2, 6)
namespace {

bool& refuses_pointer(c10::StorageImpl& storage);

// An explicit instantiation may name a private member.
template <bool c10::StorageImpl::* Flag>
struct StorageAccess {
  friend bool& refuses_pointer(c10::StorageImpl& storage) { return storage.*Flag; }
};
template struct StorageAccess<&c10::StorageImpl::throw_on_immutable_data_ptr_>;

}  // namespace
#endif

RefusingStorage::RefusingStorage(size_t bytes, c10::Device device, std::string refusal)
    : StorageImpl(use_byte_size_t(), static_cast<int64_t>(bytes), at::DataPtr(nullptr, device),
                  /*allocator=*/nullptr, /*resizable=*/false) {
#if MEZZO_TORCH_SINCE(2, 6)
  release_data_and_set_meta_custom_data_ptr_error_msg_(std::move(refusal));
#else
  refusal_ = std::move(refusal);
#endif
}

void RefusingStorage::lend(void* memory, bool has_memory) {
#if MEZZO_TORCH_SINCE(2, 6)
  refuses_pointer(*this) = !has_memory;
#else
  refuses_ = !has_memory;
#endif
  set_data_ptr_noswap(at::DataPtr(memory, pointer_as_it_is(*this).device()));
}

void RefusingStorage::before_pointer() const {
#if !MEZZO_TORCH_SINCE(2, 6)
  TORCH_CHECK(!refuses_, refusal_);
#endif
}

}  // namespace mezzo::detail::compat
