// Note [Shadows]
// A tensor's *shadow* holds the values that it would have had, if the ops before it had run in
// fp32. Shadows are kept by storage, so views need none of their own. Autograd keeps most
// activations alive, and a shadow for each would triple their memory. So one lasts only while the
// program can still reach its tensor, which is told by counting the references that ops have taken.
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

/// Whether it is dense, of real numbers, and in memory or deferred.
bool can_have_shadow(const at::Tensor& tensor);

/// The tensor's values, maybe in 16 bits, without settling it. Undefined if that takes a product.
at::Tensor peek(const at::Tensor& tensor);

/// The shadow of a linear layer's result that is too large to hold unless an op needs all of it.
struct UnstoredShadow {
  at::Tensor input;
  at::Tensor weights;
  at::Tensor bias;

  at::Tensor rows(int64_t first, int64_t count) const;
};

/// One thread's. None of its calls settles a deferred tensor.
class Shadows {
 public:
  /// Undefined if the tensor has none.
  at::Tensor exact(const at::Tensor& tensor);
  /// Null unless it has one, and that has not been needed whole.
  UnstoredShadow* unstored(const at::Tensor& tensor);
  /// What the user of these shadows has noted beside one. Null if the tensor has none.
  template <class Note>
  Note* note(const at::Tensor& tensor) {
    Entry* entry = entry_of(tensor);
    return entry != nullptr ? std::any_cast<Note>(&entry->note) : nullptr;
  }

  /// It may keep `exact` itself. Returns false for a tensor that it cannot follow.
  bool set(const at::Tensor& tensor, const at::Tensor& exact, std::any note);
  void set(const at::Tensor& tensor, UnstoredShadow shadow, std::any note);

  /// A tensor's shadow, on its way to a copy. A handle of the tensor would count as an alias.
  struct Parcel {
    at::Tensor exact;
    std::optional<UnstoredShadow> unstored;
    std::any note;
  };
  Parcel pack(const at::Tensor& tensor);
  void unpack(const at::Tensor& copy, Parcel parcel);

  void forget(const at::Tensor& tensor);
  /// Leaves those of the tensors that the program holds as data, with no graph.
  void keep_only_data();
  void clear() { entries_.clear(); }
  bool empty() const { return entries_.empty(); }

  /// Drops the shadows that are out of reach, and those of `inputs` whose values have changed
  /// unseen, as through a pointer. `arguments` are those on the op's stack.
  void before_op(const std::vector<at::Tensor>& inputs, c10::ArrayRef<c10::IValue> arguments);
  /// Once the results' shadows are set.
  void after_op(const std::vector<at::Tensor>& inputs, c10::ArrayRef<c10::IValue> returned);

  /// Gives the tensors their shadows' values, unless they are 16-bit or deferred.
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
    /// Of the tensor's own values. It has none while it is deferred.
    std::optional<uint64_t> fingerprint;
    bool is_input = false;

    void add_handle(const at::Tensor& tensor);
    bool is_in_reach() const;
    /// The whole storage. Undefined while it is deferred.
    at::Tensor actual() const;
    bool is_intact() const;
  };

  Entry* entry_of(const at::Tensor& tensor);
  Entry& new_entry(const at::Tensor& tensor);

  std::list<Entry> entries_;
};

}  // namespace mezzo::detail::autocast
