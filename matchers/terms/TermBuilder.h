#pragma once

#include "matchers/torch/UnitContext.h"

namespace mezzo {

Term termOf(const clang::FunctionDecl &Definition, UnitContext &File);
Term termOf(const clang::VarDecl &Global, UnitContext &File);

/// Turns one function into terms. Whatever it does not understand becomes an
/// unknown value, and so does any variable that such code may change.
class TermBuilder {
public:
  TermBuilder(UnitContext &File, const clang::FunctionDecl *Function)
      : File(File), Function(Function) {}

  Term statement(const clang::Stmt *Node);
  Term declaration(const clang::VarDecl &Variable);

  Term value(const clang::Expr *Expression);
  Term store(const clang::ValueDecl &Field, Term Stored,
             clang::SourceRange Where = {});

private:
  using Terms = std::vector<Term>;

  // Control, in TermBuilder.cpp.
  Term block(const clang::CompoundStmt &Block);
  Term branch(const clang::Expr *Condition, const clang::Stmt *Then,
              const clang::Stmt *Else);
  Term rangeLoop(const clang::CXXForRangeStmt &Loop);

  // Variables and fields, in StorageTerms.cpp.
  Term name(const clang::DeclRefExpr &Name);
  Term member(const clang::MemberExpr &Member);
  Term assignment(const clang::Expr *Target, Term Assigned);
  /// A term that makes the type of whatever `Target` refers to unknown.
  Term clobber(const clang::Expr *Target);

  // Vectors, tuples, maps and the like, in ContainerTerms.cpp.
  static bool isContainer(const clang::CXXRecordDecl *Class);
  Term list(const clang::InitListExpr &List);
  Term newContainer(const clang::CXXConstructorDecl &Constructor,
                    llvm::ArrayRef<const clang::Expr *> Arguments);
  std::optional<Term> containerCall(const clang::CallExpr &Call);
  /// A literal string or a constant index, or else empty.
  std::string keyOf(const clang::Expr *Key) const;

  // Calls and other expressions, in TermValues.cpp.
  Term construction(const clang::CXXConstructExpr &Construction);
  Term call(const clang::CallExpr &Call);
  Term projectCall(const clang::FunctionDecl &Callee, const clang::Expr &Call,
                   Term Object, llvm::ArrayRef<const clang::Expr *> Arguments);
  /// A call of a function that is not traced. It may change what it takes by
  /// reference.
  Term opaque(const clang::FunctionDecl *Callee, const clang::Expr *Object,
              llvm::ArrayRef<const clang::Expr *> Arguments);
  Terms valuesOf(llvm::ArrayRef<const clang::Expr *> Expressions);
  bool isTracked(clang::QualType Type);

  // LibTorch's ops and mezzo's calls, in OpTerms.cpp.
  std::optional<Term> libraryCall(const clang::CallExpr &Call);
  std::optional<Term> mezzoCall(Api Meaning, const clang::CallExpr &Call);
  Term op(OpKind Kind, const clang::CallExpr &Call);
  Term options(const clang::CallExpr &Call);
  /// The type among the arguments, if one is given.
  std::optional<Term> typeIn(const clang::CallExpr &Call);

  // Modules, in ModelTerms.cpp.
  std::optional<Term> modelCall(Api Meaning, const clang::CallExpr &Call);
  Term newModel(const clang::CXXRecordDecl &Class, const clang::Expr &Where,
                llvm::ArrayRef<const clang::Expr *> Arguments);
  Terms sharesOf(llvm::ArrayRef<const clang::Expr *> Arguments);

  // Data, in DatasetTerms.cpp.
  /// A batch of a loader or dataset, where its transforms keep the types.
  Term exampleOf(const clang::CXXRecordDecl *Dataset, bool IsStacked = false);

  Term at(clang::SourceRange Where, Term Placed);

  UnitContext &File;
  const clang::FunctionDecl *Function;
  /// What each reference variable was bound to.
  llvm::DenseMap<const clang::ValueDecl *, const clang::Expr *> Referents;
};

Term makeTerm(TermKind Kind, std::vector<Term> Operands = {},
              std::string Name = {});
Term makeTerm(TermKind Kind, Term Operand, std::string Name = {});
Term typeTerm(llvm::StringRef Name);

} // namespace mezzo
