#include "mezzo/autocast.h"
#include "api/context.h"
#include "autocast/own_switches.h"
#include "autocast/region.h"
#include "autocast/upcast.h"
#include "env/profiler.h"

#include <memory>
#include <new>

namespace mezzo::detail {

RegionGuard::RegionGuard(RegionMode mode, SourceLine line) {
  Context& context = current_context();
  static_assert(sizeof(autocast::Region) <= sizeof(region_) &&
                alignof(autocast::Region) <= alignof(void*));
  const bool starts_off = autocast::current_mode() == RegionMode::off
                              ? autocast::thread_own_switches().asks_for_fp32()
                              : autocast::is_switched_off();
  new (region_.data()) autocast::Region(context, mode, line);
  if (starts_off) autocast::switch_region(/*lowers=*/false);
  if (env::profiler == nullptr) return;
  env::profiler->begin_phase(mode != RegionMode::off ? std::optional(env::Phase::forward)
                                                     : std::nullopt);
}

RegionGuard::~RegionGuard() {
  std::destroy_at(std::launder(reinterpret_cast<autocast::Region*>(region_.data())));
  if (env::profiler != nullptr) env::profiler->end();
}

void RegionGuard::finish(c10::function_ref<void(TensorEdit)> each_result) const {
  std::launder(reinterpret_cast<const autocast::Region*>(region_.data()))->finish(each_result);
}

void upcast_tensors(c10::function_ref<void(TensorEdit)> each) {
  Context& context = current_context();
  autocast::upcast_results(context, each, /*leaves_region=*/false);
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
