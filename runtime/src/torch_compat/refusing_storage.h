#pragma once

#include <c10/core/StorageImpl.h>

#include <string>

#include "torch_compat/version.h"

namespace mezzo::detail::compat {

/// A storage that owns no memory. While none is lent to it, asking for its pointer throws.
class RefusingStorage : public c10::StorageImpl {
 public:
  RefusingStorage(size_t bytes, c10::Device device, std::string refusal);

  void lend(void* memory, bool has_memory);
  /// A tensor calls this before it gives out the storage or its pointer. Before LibTorch 2.6 a
  /// storage cannot refuse by itself, so this does.
  void before_pointer() const;

#if !MEZZO_TORCH_SINCE(2, 6)
 private:
  std::string refusal_;
  bool refuses_ = true;
#endif
};

}  // namespace mezzo::detail::compat
