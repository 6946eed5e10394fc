#pragma once

#include "rewrites/program/Program.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/StringMap.h"

namespace mezzo {

using FunctionSet = llvm::DenseSet<const Function *>;
using SiteFilter = llvm::function_ref<bool(const Site &)>;

/// One program's functions, and which of them each site may run.
class CallGraph {
public:
  explicit CallGraph(const Program &Whole);

  /// Where execution may start: `main`, and functions that no parsed code
  /// calls.
  llvm::ArrayRef<const Function *> roots() const { return Roots; }
  /// The functions that the roots reach.
  llvm::ArrayRef<const Function *> functions() const { return Reachable; }
  /// Their sites, in source order.
  llvm::ArrayRef<const Site *> sites() const { return Sites; }
  template <class Kind> bool has() const {
    return llvm::any_of(llvm::make_pointee_range(Sites), IsSite<Kind>);
  }
  /// The sites inside `Where` or at it. A lambda's are among them.
  llvm::ArrayRef<const Site *> sitesFrom(const Span &Where) const;
  /// The sites with exactly this text: one for each template instantiation.
  llvm::ArrayRef<const Site *> sitesAt(const Span &Where) const;

  const Function &ownerOf(const Site &Found) const {
    return *Owners.at(&Found);
  }
  llvm::ArrayRef<const Function *> targetsOf(const Site &Found) const;
  /// The sites that may run the function.
  llvm::ArrayRef<const Site *> callsOf(const Function &Target) const;

  /// The function with this id, and those that override it.
  llvm::ArrayRef<const Function *> named(llvm::StringRef Id) const;
  /// The project's code that a Sequential or an AnyModule may run.
  llvm::ArrayRef<const Function *> contained() const { return Contained; }

  /// What a call through a pointer or a std::function may run.
  llvm::ArrayRef<const Function *> callbacks() const { return Callbacks; }

  bool isCalledIndirectly(const Function &Target) const {
    return CalledIndirectly.contains(&Target);
  }

  /// Whether this calls a project function whose body is not in the program.
  bool isUnseen(const Site &Found) const {
    return Found.is<site::Call>() && targetsOf(Found).empty();
  }

  /// `Starts`, and everything that they may run.
  std::vector<const Function *>
  closureOf(std::vector<const Function *> Starts) const;

  FunctionSet closureOf(FunctionRole Role) const;

  /// For each function that has or may run a site that passes `Filter`, the
  /// nearest such site.
  llvm::DenseMap<const Function *, const Site *>
  functionsReaching(SiteFilter Filter) const;

private:
  void findRoots(bool HasMain);

  std::vector<const Function *> All, Roots, Reachable;
  std::vector<const Site *> Sites;
  llvm::DenseMap<const Site *, const Function *> Owners;
  llvm::DenseMap<const Function *, std::vector<const Function *>> Callers;
  llvm::DenseMap<const Function *, std::vector<const Site *>> CallSites;
  /// A function, and those that override it.
  llvm::StringMap<std::vector<const Function *>> ById;
  std::vector<const Function *> Contained, Callbacks;
  FunctionSet CalledIndirectly;
};

/// The unconverted `IsEarlier` sites after which no `IsLater` site can run.
/// Empty if the program has none of the latter.
llvm::DenseSet<const Site *> findNeverFollowedBy(const CallGraph &Calls,
                                                 SiteFilter IsEarlier,
                                                 SiteFilter IsLater);

} // namespace mezzo
