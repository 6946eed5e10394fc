// A *figure* is a number, or a tensor, that a program adds up, prints or
// decides by. These facts say how each is computed, as far as that shows how it
// depends on the size of a batch.
#pragma once

#include "matchers/facts/Span.h"

#include <vector>

namespace mezzo {

enum class FormulaKind {
  Constant, ///< `Name` is the value, if it is a whole number.
  Number,   ///< A variable, field or macro that holds a number.
  Object,   ///< Any other variable.
  Field,    ///< The field `Name` of the operand. It holds no number.
  Batch,    ///< What a loader yields at `Where`.
  Figure,   ///< The operand, which is the site at `Where`.
  Rank,
  Own,       ///< A clock or a random value. The operands are a tensor's shape.
  Shaped,    ///< A new tensor. The operands are its shape.
  Mix,       ///< A sum, a choice, or an op that works row by row.
  Turned,    ///< An op after which the first dimension may be any.
  Curved,    ///< A function that is not linear, such as a root or a comparison.
  Positions, ///< Within the operand, as `nonzero` gives.
  Product,
  Quotient,
  Sum,     ///< Over the first dimension, or over all.
  Mean,    ///< The same.
  Reduced, ///< The same, but not linear, as a maximum or a norm is.
  Length,  ///< Of the first dimension, or of all.
  Call,    ///< Of the project's function `Name`.
  Tuple,   ///< An object that is built from the operands.
  Element  ///< The part of the operand whose index is `Name`.
};

struct Formula {
  FormulaKind Kind = FormulaKind::Constant;
  std::string Name = {};
  std::vector<Formula> Operands = {};
  Span Where = {};
};

/// A value that is given to a variable, a field or a function's result.
struct Assignment {
  std::string Name;
  Formula Value;
};

/// A condition that decides whether, or how often, some code runs.
struct Condition {
  Span Covered;
  Formula Value;
  bool IsLoop = false;
};

enum class FigureUse {
  Added,  ///< To a total.
  Listed, ///< By `push_back`.
  Stored,
  Printed,
  Tested,
  Passed, ///< To a function whose result is not used.
  Scaled, ///< It is multiplied or divided.
};

/// An expression that uses the figures inside it.
struct FigureReader {
  FigureUse Use = FigureUse::Added;
  Span Where;
  /// The places of its site::Figure sites.
  std::vector<Span> Figures;
  /// The variable that is changed, or the project's function that is called.
  std::string Target = {};
  /// The offset of that variable, or 0 unless it ends with its function.
  unsigned DeclaredAt = 0;
  /// What is added.
  Formula Addend = {};
};

/// How a statement changes a variable. Those before `Assign` accumulate.
enum class UpdateKind {
  Add,
  Scatter, ///< It adds at the indices in a tensor.
  Maximum,
  Minimum,
  Append, ///< One element.
  Extend, ///< A range of elements, or a tensor's rows.
  Assign,
  Other,
};

/// What kind of list a variable can be.
enum class Holding { Other, Tensor, List, TensorList };

/// A variable or a field that one function names.
struct VariableUses {
  std::string Variable;
  /// Empty unless it ends with its function.
  Span Declared = {};
  bool IsParameter = false; ///< One that refers to the caller's variable.
  bool IsCaptured = false;
  /// The offsets at which it is read, and not only changed.
  std::vector<unsigned> Reads = {};
};

/// What one function does with figures.
struct FigureFacts {
  std::vector<Assignment> Assignments;
  std::vector<Formula> Calls;
  std::vector<Condition> Conditions;
  std::vector<FigureReader> Readers;
  std::vector<VariableUses> Variables;
  /// Those that it gives to `mezzo::SumOverRanks` and the like.
  std::vector<std::string> Combined;
};

} // namespace mezzo
