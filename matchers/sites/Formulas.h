#pragma once

#include "matchers/torch/UnitContext.h"

namespace mezzo {

/// An arithmetic type other than `bool`, or a reference to one.
bool isNumber(clang::QualType Type);

/// Whether the op's `dim`, if it has one, includes the first.
bool reducesRows(const clang::CallExpr &Call);

/// Turns one function's expressions into formulas.
class FormulaBuilder {
public:
  explicit FormulaBuilder(UnitContext &File) : File(File) {}

  Formula of(const clang::Expr *Expression) const;
  /// The same, even if the expression is itself a figure.
  Formula inside(const clang::Expr &Expression) const;
  Formula ofCall(const clang::FunctionDecl &Callee,
                 llvm::ArrayRef<const clang::Expr *> Arguments) const;
  Formula combined(FormulaKind Kind,
                   llvm::ArrayRef<const clang::Expr *> Parts) const;

  std::string nameOf(const clang::ValueDecl &Variable) const;
  /// From here on the variable holds a value that replaces its earlier ones.
  void renew(const clang::ValueDecl &Variable) { ++Versions[&Variable]; }

  /// The expressions that have a site::Figure, with its place.
  llvm::DenseMap<const clang::Expr *, Span> Figures;

private:
  Formula ofLiteral(const clang::IntegerLiteral &Literal) const;
  Formula ofName(const clang::ValueDecl &Named) const;
  Formula ofMember(const clang::MemberExpr &Member) const;
  Formula ofCall(const clang::CallExpr &Call) const;
  Formula ofLibraryCall(const clang::CallExpr &Call,
                        const clang::FunctionDecl &Callee) const;
  Formula ofOp(const clang::CallExpr &Call,
               const clang::FunctionDecl &Callee) const;

  UnitContext &File;
  llvm::DenseMap<const clang::ValueDecl *, unsigned> Versions;
};

} // namespace mezzo
