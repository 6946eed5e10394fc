// What is known of a value's element type, and what ops make of it.
#pragma once

#include "matchers/facts/Terms.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

namespace mezzo {

/// A set of possible types. It is empty for a tensor that is still undefined.
using TypeSet = unsigned;

namespace types {
constexpr TypeSet Half = 1, BFloat16 = 2, Float = 8, Double = 16, Integral = 32;
constexpr TypeSet Lowered = 4; ///< The type of the run, which mezzo chooses.
constexpr TypeSet Unset =
    64; ///< Options that name no type, or weights as built.
constexpr TypeSet Unknown = 128;
constexpr TypeSet Any16Bit = Half | BFloat16 | Lowered;
} // namespace types

TypeSet typeNamed(llvm::StringRef Name);
/// Empty unless the set is exactly one of LibTorch's floating types.
llvm::StringRef floatingNameOf(TypeSet Types);

/// A tensor, a type, a container of those, or a model.
struct TypedValue {
  /// For a container, those of all its elements.
  TypeSet Types = types::Unknown;
  bool HasDimensions = false;
  bool IsRegistered = false;
  bool StartsWithDenseLayer = false;
  /// The path from the place where the whole model was built. Empty if unknown.
  std::string Model;

  struct Step {
    const Term *At;
    TypeSet Types;
  };
  /// Where it got its type, and some of the places that it has passed since.
  llvm::SmallVector<Step, 2> History;
  /// The elements whose keys are known.
  std::vector<std::pair<std::string, TypedValue>> Parts;

  static TypedValue of(TypeSet Types);
  static TypedValue madeBy(const Term &Maker, TypeSet Types,
                           bool HasDimensions);

  bool isNothing() const {
    return Types == 0 && Model.empty() && !IsRegistered;
  }
  TypedValue passing(const Term &Place) const;
  TypedValue element(llvm::StringRef Key) const;
  /// With no key, the element's position is not known.
  void insert(llvm::StringRef Key, const TypedValue &Element);
  /// Makes this either value. Returns whether it has changed.
  bool join(const TypedValue &Other);
  /// Equal for values that a function would treat and explain alike.
  std::string key() const;
};

/// The result of an op that is no layer, outside any region.
TypedValue resultOf(const Term &Op, llvm::ArrayRef<TypedValue> Operands);

} // namespace mezzo
