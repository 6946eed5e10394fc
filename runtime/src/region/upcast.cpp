#include "mezzo/upcast.h"

#include <c10/core/GradMode.h>

#include "fusion/fusions.h"
#include "fusion/type_changes.h"
#include "support/settings.h"
#include "weights/master_alias.h"

namespace mezzo::detail {

void upcast_tensor(at::Tensor& tensor) {
  // The other 16-bit type cannot have come from a region, so the program asked for it.
  if (settings().is_fp32() || !tensor.defined() || tensor.scalar_type() != settings().low_type()) {
    return;
  }
  // In the original this was the parameter itself.
  if (at::Tensor master = master_alias(tensor, /*pins=*/false); master.defined()) {
    tensor = std::move(master);
    return;
  }
  const c10::AutoGradMode keep_history(tensor.requires_grad());
  tensor =
      fusions().apply(Fusion::logits, tensor.numel()) ? widened(tensor) : tensor.to(c10::kFloat);
}

void edit_ivalue(c10::IValue& value, TensorEdit edit) {
  const auto edited = [&](c10::IValue element) {
    edit_ivalue(element, edit);
    return element;
  };
  // Lists and dictionaries have reference semantics, so the result gets its own.
  if (value.isTensor()) {
    edit(value.toTensor());
  } else if (value.isTuple()) {
    std::vector<c10::IValue> elements;
    for (const c10::IValue& element : value.toTupleRef().elements()) {
      elements.push_back(edited(element));
    }
    value = c10::ivalue::Tuple::createNamed(std::move(elements), value.toTupleRef().type());
  } else if (value.isList()) {
    const auto list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) list.set(i, edited(list.get(i)));
    value = list;
  } else if (value.isGenericDict()) {
    const auto dictionary = value.toGenericDict().copy();
    for (const auto& entry : dictionary) entry.setValue(edited(entry.value()));
    value = dictionary;
  }
}

}  // namespace mezzo::detail
