#include "matchers/sites/FunctionFacts.h"

#include "clang/AST/StmtCXX.h"

using namespace clang;

namespace mezzo {

static constexpr int MostSources = 16;

Values through(FlowKind Via, Values Sources) {
  for (Value &Source : Sources)
    Source.Via = std::max(Source.Via, Via);
  return Sources;
}

Site &FunctionFacts::add(site::Kind Kind, SourceRange Range,
                         const Values &Inputs) {
  Site &Added = Sites.emplace_back();
  Added.Kind = std::move(Kind);
  Added.Where = File.Index.spanOf(Range);
  Added.FollowedFrom = Added.Where.End;
  const auto IsLoop =
      llvm::IsaPred<ForStmt, CXXForRangeStmt, WhileStmt, DoStmt>;
  if (const auto *Outermost = llvm::find_if(Ancestors, IsLoop);
      Outermost != Ancestors.end()) {
    Added.FollowedFrom = File.Index.spanOf((*Outermost)->getBeginLoc()).Begin;
    const Span Innermost = File.Index.spanOf(
        (*llvm::find_if(llvm::reverse(Ancestors), IsLoop))->getSourceRange());
    Added.LoopBegin = Innermost.Begin;
    Added.LoopEnd = Innermost.End;
  }
  addFlow(Inputs, Added.value());
  return Added;
}

Site &FunctionFacts::addWrappable(site::Kind Kind, const Expr &Expression,
                                  const Values &Inputs) {
  Site &Added = add(std::move(Kind), Expression.getSourceRange(), Inputs);
  const bool IsMemberDefault =
      llvm::any_of(Ancestors, llvm::IsaPred<CXXDefaultInitExpr>);
  describeWrapping(Expression, IsMemberDefault ? nullptr : Declaration, File,
                   Added);
  return Added;
}

Site &FunctionFacts::addRedirectable(site::Kind Kind, const CallExpr &Call,
                                     const Values &Inputs) {
  Site &Added = add(std::move(Kind), Call.getSourceRange(), Inputs);
  describeCallSyntax(Call, File, Added);
  return Added;
}

void FunctionFacts::addFlow(const Values &From, const std::string &To) {
  for (const Value &Source : From)
    if (Source.Name != To)
      Result.Flows.push_back({Source.Name, To, Source.Via});
}

Values FunctionFacts::gather(Values Sources) {
  // A store flows back into aliases and views, so those keep their names.
  const auto IsCopied = [](const Value &Source) {
    return Source.Via >= FlowKind::Computed;
  };
  if (llvm::count_if(Sources, IsCopied) <= MostSources)
    return Sources;
  const std::string Hub = Result.Id + "#sources" + std::to_string(Hubs++);
  for (const Value &Source : llvm::make_filter_range(Sources, IsCopied))
    addFlow({Source}, Hub);
  llvm::erase_if(Sources, IsCopied);
  Sources.push_back({Hub, FlowKind::Computed});
  return Sources;
}

Function FunctionFacts::finish() {
  for (Site &Found : Sites)
    if (!Found.Where.File.empty())
      Result.Sites.push_back(std::move(Found));
  llvm::stable_sort(Result.Sites, [](const Site &Left, const Site &Right) {
    return Left.Where < Right.Where;
  });
  return std::move(Result);
}

} // namespace mezzo
