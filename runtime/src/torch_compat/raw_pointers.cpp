#include "torch_compat/raw_pointers.h"

#include <atomic>

#include <ATen/core/TensorBase.h>

#include "mezzo/export.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::compat {
namespace {

std::atomic<void (*)(const c10::Storage&)> pointer_listener{nullptr};

}  // namespace

void listen_for_pointers(void (*listener)(const c10::Storage&)) { pointer_listener = listener; }

// A program may take a pointer for each element that it reads, so a table would be too slow. Only
// Python's sharing of tensors between processes uses this flag.
void note_pointer(const c10::Storage& storage) {
  if (has_given_pointer(storage)) return;
  if (const auto listener = pointer_listener.load()) listener(storage);
  impl_of(storage).set_received_cuda(true);
}

bool has_given_pointer(const c10::Storage& storage) { return impl_of(storage).received_cuda(); }

#define MEZZO_WRAP_POINTER(name, call, symbol)                       \
  MEZZO_API const float* name(const at::TensorBase& tensor) __asm__( \
      "__wrap__ZNK2at10TensorBase" symbol);                          \
  const float* name(const at::TensorBase& tensor) {                  \
    const float* pointer = tensor.call<float>();                     \
    note_pointer(tensor.unsafeGetTensorImpl()->unsafe_storage());    \
    return pointer;                                                  \
  }

MEZZO_WRAP_POINTER(wrapped_pointer, data_ptr, "8data_ptrIfEEPT_v")
MEZZO_WRAP_POINTER(wrapped_mutable_pointer, mutable_data_ptr, "16mutable_data_ptrIfEEPT_v")
// LibTorch declares these in several ways, depending on its version.
MEZZO_WRAP_POINTER(wrapped_const_pointer, const_data_ptr, "14const_data_ptrIfEEPKT_v")
MEZZO_WRAP_POINTER(wrapped_guarded_pointer, const_data_ptr, "14const_data_ptrIfLi0EEEPKT_v")
MEZZO_WRAP_POINTER(wrapped_pointer_to_const, const_data_ptr, "14const_data_ptrIKfEEPKT_v")
MEZZO_WRAP_POINTER(wrapped_guarded_pointer_to_const, const_data_ptr,
                   "14const_data_ptrIKfLi0EEEPKNSt12remove_constIT_E4typeEv")
#undef MEZZO_WRAP_POINTER

}  // namespace mezzo::detail::compat
