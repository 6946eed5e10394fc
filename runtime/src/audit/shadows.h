// A shadow holds the values that a tensor would have had, if the ops before it had run in fp32.
#pragma once

#include <ATen/core/Tensor.h>

#include <list>
#include <string>

#include "audit/record.h"

namespace mezzo::detail::audit {

/// Whether it is dense, of fp32 or 16 bits, and in memory.
bool can_have_shadow(const at::Tensor& tensor);

/// Where a tensor's error comes from.
struct Lineage {
  /// As in audit_record::Values.
  int origin = audit_record::kNoSite;
  /// The site that made the error large, while it stays so.
  int culprit = audit_record::kNoSite;
  bool has_overflowed = false;
  /// That of the site that made it.
  std::string layer;
};

/// One thread's. They are kept by storage, so that views need none of their own.
class Shadows {
 public:
  struct Found {
    /// Undefined if the tensor has no shadow.
    at::Tensor exact;
    Lineage lineage;
  };

  Found find(const at::Tensor& tensor);
  void set(const at::Tensor& tensor, const at::Tensor& exact, Lineage lineage);
  void forget(const at::Tensor& tensor);
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    c10::ScalarType type;
    at::Tensor elements;
    Lineage lineage;
  };

  /// Moves it to the front.
  Entry* entry_of(const at::Tensor& tensor);

  /// The most recently used come first.
  std::list<Entry> entries_;
};

}  // namespace mezzo::detail::audit
