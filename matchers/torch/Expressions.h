// Questions about the shape of one expression.
#pragma once

#include "matchers/torch/TorchApi.h"

namespace mezzo {

/// Without parentheses, implicit casts, temporaries and copies.
const clang::Expr *asWritten(const clang::Expr *Expression);

/// Whether `Matches` holds for `Root` or anything under it.
bool containsNode(const clang::Stmt *Root,
                  llvm::function_ref<bool(const clang::Stmt &)> Matches);

bool isNamedAnyOf(const clang::NamedDecl *Declaration,
                  llvm::ArrayRef<llvm::StringRef> Names);

/// Whether the call writes into the tensor that it is called on.
bool changesInPlace(const clang::CallExpr &Call);

/// The local variable that `Expression` names, if it is not a parameter.
const clang::VarDecl *localNamedBy(const clang::Expr *Expression);

/// Whether a lambda captures the local variable.
bool isCaptured(const clang::VarDecl &Local);

/// Who can see a value that is assigned to an expression, from the narrowest
/// scope to the widest.
enum class StoreScope { Function, Caller, Program };
StoreScope scopeOfAssignmentTo(const clang::Expr *Target);

/// Whether `Expression` only names an object, as `trainer->model` does, with
/// variables declared before `Limit`.
bool isPlainPath(const clang::Expr *Expression, clang::SourceLocation Limit,
                 const clang::SourceManager &Sources);

/// With every instantiation of a template, but without inherited methods.
llvm::SmallVector<const clang::FunctionDecl *>
ownMethodsNamed(const clang::CXXRecordDecl *Class, clang::DeclarationName Name);

/// The call operators of a lambda or functor, instantiated if they are generic.
llvm::SmallVector<const clang::FunctionDecl *>
callOperatorsOf(const clang::CXXRecordDecl *Class);

/// A reference or pointer through which its target can be changed.
bool isWritable(clang::QualType Type);

/// Whether a library method keeps its arguments in its object.
bool keepsArguments(const clang::FunctionDecl &Method);

/// The class that `make_unique`, `emplace` and the like construct, or null.
const clang::CXXRecordDecl *classBuiltBy(const clang::CallExpr &Call);

/// `Ancestors` ends with the parent of `Expression`.
bool isResultUsed(const clang::Expr &Expression,
                  llvm::ArrayRef<const clang::Stmt *> Ancestors);

} // namespace mezzo
