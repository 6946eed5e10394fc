#pragma once

#include "matchers/sites/SiteText.h"

#include <deque>

namespace mezzo {

/// A variable, member or site that a tensor may come from.
struct Value {
  std::string Name;
  FlowKind Via = FlowKind::Alias;
};
using Values = llvm::SmallVector<Value, 2>;

/// `Sources`, with each flow raised to at least the kind `Via`.
Values through(FlowKind Via, Values Sources);

/// Where the tensors in a call's object and in its arguments come from.
struct CallValues {
  Values Object, Given;

  Values all() const {
    Values Both = Object;
    llvm::append_range(Both, Given);
    return Both;
  }
};

/// The facts of one function while they are gathered, and where the walk is.
class FunctionFacts {
public:
  /// `Declaration` is null for the initialiser of a global.
  FunctionFacts(UnitContext &File, const clang::FunctionDecl *Declaration)
      : File(File), Declaration(Declaration) {}

  /// Adds a site into which `Inputs` flow. The reference stays valid.
  Site &add(site::Kind Kind, clang::SourceRange Range,
            const Values &Inputs = {});
  /// The same, for an expression that a check may want to wrap.
  Site &addWrappable(site::Kind Kind, const clang::Expr &Expression,
                     const Values &Inputs);
  /// The same, for a call that a check may want to turn into one of mezzo's.
  Site &addRedirectable(site::Kind Kind, const clang::CallExpr &Call,
                        const Values &Inputs = {});
  void addFlow(const Values &From, const std::string &To);
  /// The same sources, with one value in place of many. Otherwise each term of
  /// a long sum would get a flow from every earlier one.
  Values gather(Values Sources);

  /// The nearest node above the current one that is none of these, or null.
  template <class... Skipped> const clang::Stmt *parentSkipping() const {
    for (const clang::Stmt *Above : llvm::reverse(Ancestors))
      if (!llvm::isa<Skipped...>(Above))
        return Above;
    return nullptr;
  }
  Function finish();

  UnitContext &File;
  const clang::FunctionDecl *const Declaration;
  Function Result;
  std::deque<Site> Sites;
  /// The nodes above the current one, the nearest last.
  llvm::SmallVector<const clang::Stmt *> Ancestors;
  /// What the walk found for each expression under the current statement.
  llvm::DenseMap<const clang::Expr *, Values> Walked;
  /// Lambdas and instantiations that were met, and need a scan of their own.
  llvm::SmallVector<const clang::FunctionDecl *> Discovered;

private:
  unsigned Hubs = 0;
};

} // namespace mezzo
