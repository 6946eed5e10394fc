// Terms are a small syntax tree of a function's body, with only what decides
// the types of its tensors. TypeTracer interprets them. Unlike flows, they keep
// the order of evaluation.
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
  Select,     ///< A view that may drop every dimension.
  KeepsType,  ///< It keeps its first operand's type.
  Arithmetic, ///< It promotes, but not for an operand with no dimensions.
  Concat,     ///< It promotes.
  Product,    ///< Its operands must have one type.
  Write,      ///< In place.
  IndexedWrite,
  Convert,
  Empty, ///< A factory that leaves its memory as it is.

  // A region runs these in fp32.
  Fp32,
  Gather,        ///< It also takes indices.
  Reduction,     ///< It may drop every dimension.
  Fp32SameTypes, ///< Its operands must have one type.
  Factory,
  Range,       ///< A factory of positions or of one constant.
  FactoryLike, ///< A factory that copies its operand's type.

  Integral,
  Raw, ///< It gives a pointer or an accessor.

  // Layers. The first operand is the module.
  Dense, ///< Its inputs must have the weights' type.
  Norm,
  RunningNorm,
  Embedding,
  Container,
};

/// Whether a region widens the op's operands.
inline bool needsFp32(OpKind Op) {
  return Op == OpKind::Other ||
         (Op >= OpKind::Fp32 && Op <= OpKind::FactoryLike);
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
  Unchecked, ///< Code that may run only for some types, so no mismatch in it is
             ///< certain.
  Call,      ///< Of the function `Name`, on an object and arguments.

  // Storage. `Name` is a variable's, a field's or a global's.
  Variable,
  Assign,
  Insert,  ///< An element joins the container in the variable.
  Clobber, ///< Code that is not traced may change the variable.
  Field,   ///< Of its operand. All objects of a class share it.
  Store,   ///< Into a field.
  Aggregate,
  Element, ///< The one with the key `Name`, or any if that is empty.

  // Models.
  NewModel,
  Registered,         ///< A submodule or parameter, which `to` will reach.
  Submodule,          ///< Some part of its operand.
  Weight,             ///< A parameter of its operand.
  Share,              ///< Its operand becomes part of another model.
  CastModel,          ///< A model and a type.
  NormWithoutWeights, ///< Some norm is built without weights.

  // Tensors.
  Type, ///< The ScalarType `Name`, `Lowered`, or `Unset` for options.
  Op,
  Region, ///< Inside it any types may meet.
  /// Types can no longer be predicted, as after `set_default_dtype`. If it has
  /// a `Name`, that holds only for the weights that exist by then.
  Untyped,
};

/// What an operand is to its op.
enum class OperandRole {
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
  /// The index or map key, if this term is an element of a container.
  std::string Key;
  OperandRole Role = OperandRole::Input;
  bool IsOutArgument = false; ///< A variable that the callee may change.
  bool HasDimensions = false; ///< A factory whose result is not a scalar.
  bool MakesFloats = false;   ///< Arithmetic that turns integers into floats.
  bool AcceptsMixedTypes = false;    ///< A product or indexed write that can.
  bool HasPaddingMask = false;       ///< A dense layer that is given one.
  bool StartsWithDenseLayer = false; ///< A new Sequential that does.
  bool HoldsModules = false; ///< A field that is a container of modules.
  std::vector<Term> Operands;
};

} // namespace mezzo
