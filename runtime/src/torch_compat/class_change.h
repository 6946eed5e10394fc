#pragma once

#include <cstring>
#include <new>
#include <typeinfo>

namespace mezzo::detail::compat {

/// Gives an object of exactly the class `Base` the class of `example`, and returns null for one of
/// any third class. C++ has no way to do that, but the Itanium ABI keeps an object's class in its
/// first word.
template <class Derived, class Base>
Derived* change_class(Base& object, const Derived& example) {
  static_assert(sizeof(Derived) == sizeof(Base));
  if (typeid(object) == typeid(Base))
    std::memcpy(static_cast<void*>(&object), static_cast<const void*>(&example), sizeof(void*));
  return dynamic_cast<Derived*>(std::launder(&object));
}

}  // namespace mezzo::detail::compat
