#include "matchers/sites/FunctionFacts.h"

#include "clang/AST/StmtCXX.h"

using namespace clang;

namespace mezzo {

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
  describeWrapping(Expression, File, Added);
  if (!Declaration ||
      llvm::any_of(Ancestors, llvm::IsaPred<CXXDefaultInitExpr>))
    Added.Obstacle = "it is outside any function";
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
