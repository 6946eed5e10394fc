// Note [Early pointers]
// A proxy tells its owner when the program takes a pointer. A pointer from before the tensor became
// a proxy must be known too, or sharding would leave it dangling. LibTorch keeps no record, but its
// typed `data_ptr`, on which accessors are built too, is not inline. So programs are linked with
// `--wrap` for those functions (cmake/MezzoTorchLinking.cmake), and the wrappers mark the storage.
// LibTorch's own calls, and the runtime's, do not pass through them.
#pragma once

#include <c10/core/Storage.h>

namespace mezzo::detail::compat {

void note_pointer(const c10::Storage& storage);

/// Has `listener` called before the program gets its first pointer into any storage.
void listen_for_pointers(void (*listener)(const c10::Storage&));
/// Whether the program has taken a pointer into the storage, which it may still have.
bool has_given_pointer(const c10::Storage& storage);

}  // namespace mezzo::detail::compat
