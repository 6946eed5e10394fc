// A function's body, reduced to what decides the types of its tensors. Unlike
// flows, terms keep the order of evaluation.
#pragma once

#include "matchers/facts/Span.h"

#include <vector>

namespace mezzo {

/// How a tensor op or a layer treats element types.
enum class OpKind {
  Other, ///< Nothing is known of it.
  Query, ///< It reads no element.

  // A region leaves these in 16 bits.
  View,
  Pick,       ///< A view that may drop every dimension.
  Follow,     ///< It keeps its first operand's type.
  Arithmetic, ///< It promotes, but not for an operand with no dimensions.
  Join,       ///< It promotes.
  Product,    ///< Its operands must have one type.
  Write,      ///< In place.
  IndexedWrite,
  Convert,
  Empty, ///< A factory that leaves its memory as it is.

  // A region runs these in fp32.
  Wide,
  Gather,    ///< The same, with indices.
  Reduction, ///< The same, and it may drop every dimension.
  Strict,    ///< The same, and its operands must have one type.
  Factory,
  Range, ///< A factory of positions or of one constant.
  Like,  ///< A factory that copies its operand's type.

  Integral,
  Raw, ///< It gives a pointer or an accessor.

  // Layers. The first operand is the module.
  Dense, ///< Its inputs must have the weights' type.
  Norm,
  RunningNorm,
  Lookup,
  Container,
};

/// Whether a region widens the op's operands.
inline bool needsFp32(OpKind Op) {
  return Op == OpKind::Other || (Op >= OpKind::Wide && Op <= OpKind::Like);
}

inline bool isLayerCall(OpKind Op) { return Op >= OpKind::Dense; }

enum class TermKind {
  Unknown, ///< Any value. Its operands are evaluated.

  // Control.
  Block,  ///< Its operands in order. Its value is the last one's.
  Branch, ///< One of its operands.
  Loop,   ///< Its operand, any number of times.
  Jump,   ///< To the end of the loop's body.
  Return,
  Unchecked, ///< Its operand, which the program may skip for some types.
  Call,      ///< Of the function `Name`, on an object and arguments.

  // Storage. `Name` is a variable's, a field's or a global's.
  Variable,
  Assign,
  Insert, ///< An element joins the container in the variable.
  Escape, ///< The variable may be changed in ways that are not followed.
  Field,  ///< Of its operand. All objects of a class share it.
  Store,  ///< Into a field.
  Aggregate,
  Element, ///< The one with the key `Name`, or any if that is empty.

  // Models.
  NewModel,
  Registered, ///< A submodule or parameter, which `to` will reach.
  Submodule,  ///< Some part of its operand.
  Weight,     ///< A parameter of its operand.
  Share,      ///< Its operand becomes part of another model.
  CastModel,  ///< A model and a type.
  BareNorm,   ///< Some norm is built without weights.

  // Tensors.
  Type, ///< The ScalarType `Name`, `Lowered`, or `Unset` for options.
  Op,
  Region, ///< Inside it any types may meet.
  /// The program changes the rules, as with a default type. With a `Name`,
  /// only the weights that exist by then are in doubt.
  Untyped,
};

/// What an operand is to its op.
enum class Role {
  Input,
  Mask,
  Index,
  Source,  ///< Of an indexed write.
  Type,    ///< The type that is asked for.
  Default, ///< The type if none is.
};

struct Term {
  TermKind Kind = TermKind::Unknown;
  OpKind Op = OpKind::Other;
  std::string Name;
  /// For ops, calls, casts, stores and their operands.
  Span Where;
  /// In an aggregate, its key. As an argument, the variable that it may change.
  std::string Key;
  Role Serves = Role::Input;
  /// What it means depends on the kind:
  /// - a factory: its result has dimensions;
  /// - arithmetic: it makes floats of integers;
  /// - a product or an indexed write: it accepts some mixed types;
  /// - a dense layer: it is given a padding mask;
  /// - a new container: its first layer with weights reads the input as it is;
  /// - a field: it holds many modules.
  bool Flag = false;
  std::vector<Term> Operands;
};

} // namespace mezzo
