// Visits the members of a plain struct, which C++ can only count by trying to initialise it.
#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

// The probes below leave members out on purpose, and are never evaluated.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

namespace mezzo::detail {

struct AnyField {
  template <class Field>
  operator Field() const;
};

template <class Derived>
struct AnyBase {
  template <class Base, class = std::enable_if_t<std::is_base_of_v<Base, Derived> &&
                                                 !std::is_same_v<Base, Derived>>>
  operator Base() const;
};

template <class Struct, class = void>
constexpr bool kIsTupleLike = false;
template <class Struct>
constexpr bool kIsTupleLike<Struct, std::void_t<decltype(std::tuple_size<Struct>::value)>> = true;

template <class Struct, class = void>
constexpr bool kHasBase = false;
template <class Struct>
constexpr bool kHasBase<Struct, std::void_t<decltype(Struct{AnyBase<Struct>()})>> = true;

/// `Fields<N, Struct>::fit` says whether the struct has N members or more.
template <size_t N, class Struct, class = void>
struct Fields {
  static constexpr bool fit = false;
};

// Each `{}` initialises exactly one member, even an array. `AnyField` finds a further member that
// has no default constructor, and so would be missed.
#define MEZZO_BRACES(...) __VA_ARGS__
#define MEZZO_FIELDS(count, braces, ...)                                             \
  template <class Struct>                                                            \
  struct Fields<count, Struct, std::void_t<decltype(Struct{MEZZO_BRACES braces})>> { \
    static constexpr bool fit = true;                                                \
    template <class Same, class = decltype(Same{MEZZO_BRACES braces, AnyField()})>   \
    static std::false_type are_all(int);                                             \
    template <class Same>                                                            \
    static std::true_type are_all(...);                                              \
    template <class Visit>                                                           \
    static void visit(Struct& value, const Visit& each) {                            \
      auto& [__VA_ARGS__] = value;                                                   \
      each(__VA_ARGS__);                                                             \
    }                                                                                \
  }
MEZZO_FIELDS(1, ({}), a);
MEZZO_FIELDS(2, ({}, {}), a, b);
MEZZO_FIELDS(3, ({}, {}, {}), a, b, c);
MEZZO_FIELDS(4, ({}, {}, {}, {}), a, b, c, d);
MEZZO_FIELDS(5, ({}, {}, {}, {}, {}), a, b, c, d, e);
MEZZO_FIELDS(6, ({}, {}, {}, {}, {}, {}), a, b, c, d, e, f);
MEZZO_FIELDS(7, ({}, {}, {}, {}, {}, {}, {}), a, b, c, d, e, f, g);
MEZZO_FIELDS(8, ({}, {}, {}, {}, {}, {}, {}, {}), a, b, c, d, e, f, g, h);
MEZZO_FIELDS(9, ({}, {}, {}, {}, {}, {}, {}, {}, {}), a, b, c, d, e, f, g, h, i);
MEZZO_FIELDS(10, ({}, {}, {}, {}, {}, {}, {}, {}, {}, {}), a, b, c, d, e, f, g, h, i, j);
#undef MEZZO_FIELDS
#undef MEZZO_BRACES

template <size_t N, class Struct, class Visit>
void visit_fields(Struct& value, const Visit& visit) {
  if constexpr (Fields<N + 1, Struct>::fit) {
    visit_fields<N + 1>(value, visit);
  } else if constexpr (N > 0) {
    if constexpr (decltype(Fields<N, Struct>::template are_all<Struct>(0))::value) {
      Fields<N, Struct>::visit(value, visit);
    }
  }
}

/// Calls `visit` on each member of a class type. It does nothing unless `value` is an assignable
/// aggregate with no base and at most ten members, all default-constructible.
template <class Struct, class Visit>
void for_each_field(Struct& value, const Visit& visit) {
  // Only a const reference can take a bit-field. An assignable struct has no const member.
  [[maybe_unused]] const auto visit_one = [&](const auto& field) {
    using Field = std::remove_const_t<std::remove_reference_t<decltype(field)>>;
    if constexpr (std::is_class_v<Field>) visit(const_cast<Field&>(field));
  };
  if constexpr (std::is_class_v<Struct> && std::is_aggregate_v<Struct>) {
    if constexpr (std::is_move_assignable_v<Struct> && !std::is_trivially_copyable_v<Struct> &&
                  !kHasBase<Struct> && !kIsTupleLike<Struct>) {
      visit_fields<0>(value, [&](const auto&... fields) { (visit_one(fields), ...); });
    }
  }
}

}  // namespace mezzo::detail

#pragma GCC diagnostic pop
