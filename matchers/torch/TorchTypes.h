// Questions about types, answered by what they are and never by how they are
// spelled.
#pragma once

#include "clang/AST/DeclCXX.h"

namespace mezzo {

/// Looks through references and pointers.
const clang::CXXRecordDecl *classOf(clang::QualType Type);

/// The class that is a template's argument. Null if `Class` is no instance.
const clang::CXXRecordDecl *classArgumentOf(const clang::CXXRecordDecl *Class,
                                            unsigned Index);

/// `Name` is qualified, and has no template arguments: `torch::nn::Module`.
bool isOrDerivesFrom(const clang::CXXRecordDecl *Class, llvm::StringRef Name);

bool isTensor(clang::QualType Type);
bool isTensorVector(clang::QualType Type);
/// A ScalarType, TypeMeta or TensorOptions.
bool isDtype(clang::QualType Type);
bool isModule(const clang::CXXRecordDecl *Class);
bool isOptimizer(const clang::CXXRecordDecl *Class);

/// The module class behind a holder or a smart pointer, or `Class` itself if it
/// is a module. Otherwise null.
const clang::CXXRecordDecl *moduleIn(const clang::CXXRecordDecl *Class);

/// What a value of some type may hold, at any depth.
class TypeContents {
public:
  /// A module's own parameters do not count.
  bool holdsTensors(clang::QualType Type) { return contentsOf(Type) & Tensors; }
  /// A tensor's type travels with its options, too.
  bool carriesDtype(clang::QualType Type) {
    return holdsTensors(Type) || isDtype(Type);
  }
  bool holdsModule(clang::QualType Type) { return contentsOf(Type) & Module; }
  bool holdsOptimizer(clang::QualType Type) {
    return contentsOf(Type) & Optimizer;
  }

  /// Whether a region that returns this type can reach every tensor in it.
  bool canBeUpcast(clang::QualType Type);

private:
  static constexpr unsigned Tensors = 1, Module = 2, Optimizer = 4;

  unsigned contentsOf(clang::QualType Type);
  unsigned contentsOf(const clang::CXXRecordDecl &Class);

  llvm::DenseMap<const clang::CXXRecordDecl *, unsigned> Known, Visited;
};

/// Whether its object or a parameter holds a tensor, a model or an optimizer.
bool handlesTensors(const clang::FunctionDecl &Function, TypeContents &Types);

} // namespace mezzo
