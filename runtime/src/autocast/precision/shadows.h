// Note [Shadows]
// A tensor's *shadow* holds the values that it would have had, if the ops before it had run in
// fp32. Shadows are kept by storage, so views need none of their own. Autograd keeps most
// activations alive, and a shadow for each would triple their memory. So a shadow lasts only while
// the program can still reach its tensor, that is, while the tensor has more references than
// autograd's nodes have taken.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <any>
#include <list>
#include <optional>
#include <vector>

#include "torch_compat/nodes.h"
#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::autocast {

/// Whether the tensor is strided and floating-point, and either has memory or is lazy.
bool can_have_shadow(const at::Tensor& tensor);

/// The values, maybe in 16 bits, without materializing the tensor. Undefined for a lazy product.
at::Tensor peek(const at::Tensor& tensor);

/// The shadow of a very large linear result, kept as its factors until an op needs all of it.
struct UnstoredShadow {
  at::Tensor input;
  at::Tensor weights;
  at::Tensor bias;

  at::Tensor rows(int64_t first, int64_t count) const;
};

/// One thread's shadows. Its calls leave lazy tensors lazy, unless set() is given part of one.
class Shadows {
 public:
  /// Undefined if the tensor has no shadow.
  at::Tensor exact(const at::Tensor& tensor);
  /// Null unless the tensor has a shadow that is still kept as factors.
  UnstoredShadow* unstored(const at::Tensor& tensor);
  /// The note that set() stored with the tensor's shadow. Null if the tensor has no shadow.
  template <class Note>
  Note* note(const at::Tensor& tensor) {
    Entry* entry = entry_of(tensor);
    return entry != nullptr ? std::any_cast<Note>(&entry->note) : nullptr;
  }

  /// It may keep `exact` without a copy. Returns false if the tensor cannot have a shadow.
  bool set(const at::Tensor& tensor, const at::Tensor& exact, std::any note);
  void set(const at::Tensor& tensor, UnstoredShadow shadow, std::any note);

  /// Carries a shadow from a tensor to its copy. Holding the tensor itself would count as an alias.
  struct Parcel {
    at::Tensor exact;
    std::optional<UnstoredShadow> unstored;
    std::any note;
  };
  Parcel pack(const at::Tensor& tensor);
  void unpack(const at::Tensor& copy, Parcel parcel);

  void forget(const at::Tensor& tensor);
  /// Keeps only the shadows of tensors that the program holds as data, with no graph.
  void keep_only_data();
  void clear() { entries_.clear(); }
  bool empty() const { return entries_.empty(); }

  /// Drops the shadows that are out of reach, and those of `inputs` whose values have changed
  /// unseen, as through a pointer. `arguments` are those on the op's stack.
  void before_op(const std::vector<at::Tensor>& inputs, c10::ArrayRef<c10::IValue> arguments);
  /// Counts the references that the op has taken. Call it once the results' shadows are set.
  void after_op(const std::vector<at::Tensor>& inputs, c10::ArrayRef<c10::IValue> returned);

  /// Gives the tensors their shadows' values, unless they are 16-bit or stand for 16-bit ones.
  void overwrite_tensors();

 private:
  /// References that an op has taken, for as long as its node lives.
  struct Hold {
    compat::WeakNode node;
    int64_t count;
  };
  struct Counted {
    std::vector<Hold> holds;
    int64_t before_op = 0;

    int64_t held() const;
  };
  struct Handle : Counted {
    compat::WeakTensor tensor;
  };
  struct Entry : Counted {
    explicit Entry(const at::Tensor& tensor);

    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    c10::ScalarType type;
    int64_t size;
    at::Tensor elements;
    std::optional<UnstoredShadow> unstored;
    std::any note;
    std::vector<Handle> handles;
    /// A hash of the tensor's own values, to detect unseen writes. Empty while the tensor is lazy.
    std::optional<uint64_t> fingerprint;
    bool is_input = false;

    void add_handle(const at::Tensor& tensor);
    bool is_in_reach() const;
    /// The full storage as a flat tensor. Undefined while it is lazy.
    at::Tensor actual() const;
    /// Materializes the tensor if it names a node, and returns whether it did.
    bool materialize_node() const;
    bool is_intact() const;
  };

  Entry* entry_of(const at::Tensor& tensor);
  Entry& new_entry(const at::Tensor& tensor);

  std::list<Entry> entries_;
};

}  // namespace mezzo::detail::autocast
