#include "matchers/sites/StateUses.h"

#include "matchers/sites/Updates.h"
#include "matchers/torch/Expressions.h"
#include "clang/AST/StmtCXX.h"
#include "llvm/ADT/MapVector.h"

using namespace clang;

namespace mezzo {

/// The types among the template arguments, if it is one of these classes.
static SmallVector<QualType> argumentsOfStd(QualType Type,
                                            ArrayRef<StringRef> Names) {
  const auto *Class = dyn_cast_or_null<ClassTemplateSpecializationDecl>(
      Type->getAsCXXRecordDecl());
  SmallVector<QualType> Types;
  if (isNamedAnyOf(Class, Names) && Class->isInStdNamespace())
    for (const TemplateArgument &Given : Class->getTemplateArgs().asArray())
      for (const TemplateArgument &Each :
           Given.getKind() == TemplateArgument::Pack ? Given.pack_elements()
                                                     : ArrayRef(Given))
        if (Each.getKind() == TemplateArgument::Type)
          Types.push_back(Each.getAsType());
  return Types;
}

static bool isTensorValue(QualType Type) {
  return !Type->isPointerType() && !Type->isReferenceType() && isTensor(Type);
}

// These three follow what mezzo/over_ranks.h takes.
static bool canBeSent(QualType Type) {
  if (const auto Parts = argumentsOfStd(Type, {"pair", "tuple"});
      !Parts.empty())
    return llvm::all_of(Parts, canBeSent);
  if (const auto Parts =
          argumentsOfStd(Type, {"array", "basic_string", "deque", "vector"});
      !Parts.empty())
    return canBeSent(Parts[0]);
  return !Type.isConstQualified() &&
         (Type->isRealType() || Type->isEnumeralType() || isTensorValue(Type));
}

static bool canBeMerged(QualType Type) {
  if (isTensorValue(Type))
    return true;
  if (Type.isConstQualified())
    return false;
  if (const auto *Array =
          dyn_cast_or_null<ConstantArrayType>(Type->getAsArrayTypeUnsafe()))
    return canBeMerged(Array->getElementType());
  if (const auto Parts = argumentsOfStd(Type, {"array", "deque", "vector"});
      !Parts.empty())
    return canBeMerged(Parts[0]);
  if (const auto Parts = argumentsOfStd(Type, {"map", "unordered_map"});
      !Parts.empty())
    return canBeSent(Parts[0]) && canBeMerged(Parts[1]);
  return isNumber(Type) && !Type.isVolatileQualified();
}

static Holding holdingOf(QualType Type) {
  if (isTensorValue(Type))
    return Holding::Tensor;
  const auto Parts = argumentsOfStd(Type, {"deque", "vector"});
  if (Parts.empty() || !canBeSent(Parts[0]))
    return Holding::Other;
  return isTensorValue(Parts[0]) ? Holding::TensorList : Holding::List;
}

static bool isOwnLocal(const VarDecl *Root) {
  return Root && Root->hasLocalStorage() &&
         (!isa<ParmVarDecl>(Root) ||
          (!Root->getType()->isReferenceType() &&
           !Root->getType()->isPointerType() && !isTensor(Root->getType())));
}

/// The loop may test a pointer that is null before and after it.
static bool dereferences(const Stmt &Node) {
  const auto *Member = dyn_cast<MemberExpr>(&Node);
  if (Member && Member->isArrow())
    return !isa<CXXThisExpr>(Member->getBase()->IgnoreParenImpCasts());
  return isa<UnaryOperator, CXXOperatorCallExpr>(Node);
}

void StateRecorder::discount(const Expr *Mention) {
  if (const auto Named = placeOf(Mention, File))
    Unread.insert(Named->Mention);
}

void StateRecorder::noteCombined(const NamedDecl *Callee, const Expr *Given) {
  if (!isNamedAnyOf(Callee, {"ListOverRanks", "RowsOverRanks", "SumOverRanks",
                             "max_over_ranks", "min_over_ranks"}) ||
      File.Index.isProject(*Callee))
    return;
  if (const auto Named = placeOf(Given, File))
    Facts.Result.Figures.Combined.push_back(
        File.Index.valueOf(*Named->Variable));
}

void StateRecorder::visit(const Stmt &Node, ArrayRef<const Stmt *> Ancestors) {
  if (const auto *Declarations = dyn_cast<DeclStmt>(&Node))
    for (const Decl *Declared : Declarations->decls())
      if (const auto *Local = dyn_cast<VarDecl>(Declared))
        discount(referentOf(*Local));
  if (const auto *Built = dyn_cast<CXXConstructExpr>(&Node);
      Built && Built->getNumArgs() == 1)
    noteCombined(Built->getConstructor()->getParent(), Built->getArg(0));
  if (const auto *Call = dyn_cast<CallExpr>(&Node);
      Call && Call->getNumArgs() == 1)
    noteCombined(Call->getDirectCallee(), Call->getArg(0));
  const auto *Value = dyn_cast<Expr>(&Node);
  if (isa<DeclRefExpr, MemberExpr>(Node))
    Mentions.push_back(Value);
  else if (const auto Made =
               Value ? updateIn(*Value, Ancestors, File) : std::nullopt)
    addUpdate(*Value, *Made, Ancestors);
}

void StateRecorder::addUpdate(const Expr &Node, const Update &Made,
                              ArrayRef<const Stmt *> Ancestors) {
  const auto Changed = placeOf(Made.Target, File);
  const VarDecl *Local = localNamedBy(Made.Target);
  // A view or a pointer that is assigned refers to something else from then on.
  if (!Changed || (Made.Kind == UpdateKind::Assign && Local &&
                   !Local->getType()->isReferenceType() && referentOf(*Local)))
    return;
  // Outside a loop, a new value for a copied argument lasts only for this call.
  const auto *Name = dyn_cast<DeclRefExpr>(asWritten(Made.Target));
  if (const auto *Assignment = dyn_cast<CXXOperatorCallExpr>(&Node);
      Assignment && Assignment->getOperator() == OO_Equal && Name &&
      isa<ParmVarDecl>(Name->getDecl()) &&
      !Name->getDecl()->getType()->isReferenceType() &&
      llvm::none_of(Ancestors,
                    llvm::IsaPred<ForStmt, CXXForRangeStmt, WhileStmt, DoStmt>))
    return;
  if (!isResultUsed(Node, Ancestors))
    discount(Made.Target);
  for (const Expr *Repeat : Made.Repeats)
    discount(Repeat);

  site::StateUpdate Found;
  Found.Kind = Made.Kind;
  Found.Name = File.Index.textOf(Changed->Whole->getSourceRange()).str();
  if (Found.Name.empty())
    Found.Name = Changed->Variable->getNameAsString();
  Found.Variable = File.Index.valueOf(*Changed->Variable);
  if (Changed->Root)
    Found.Root = File.Index.valueOf(*Changed->Root);
  Found.Statement = File.Index.spanOf(Node.getSourceRange());
  Found.IsPart = Changed->IsPart;
  Found.ReducesBatch = Made.ReducesBatch;
  Found.Value = Formulas.combined(FormulaKind::Mix, Made.Values);
  auto Indices = Changed->Indices;
  Indices.push_back(Made.Index);
  Found.Index = Formulas.combined(FormulaKind::Mix, Indices);
  Facts.add(std::move(Found), Made.Target->getSourceRange());
  if (Made.Kind != UpdateKind::Other)
    addCollected(*Made.Target, *Changed, Ancestors);
}

void StateRecorder::addCollected(const Expr &Target, const Place &Changed,
                                 ArrayRef<const Stmt *> Ancestors) {
  SourceIndex &Index = File.Index;
  const QualType Type = Changed.Whole->getType();
  if (Changed.Whole->refersToBitField() ||
      containsNode(Changed.Whole, dereferences) ||
      !Index.spelledSpan(Changed.Whole->getSourceRange()))
    return;
  for (const auto &[Outer, Loop] :
       llvm::zip(Ancestors, llvm::drop_begin(Ancestors))) {
    if (!isa<CompoundStmt>(Outer) ||
        !isa<ForStmt, CXXForRangeStmt, WhileStmt, DoStmt>(Loop) ||
        !isPlainPath(Changed.Whole, Loop->getBeginLoc(), Index.Sources))
      continue;
    const std::optional<InsertionPoint> After = insertionAfter(*Loop, Index);
    // No jump may pass the declaration before the loop, or the call after it.
    if (!After ||
        llvm::any_of(Outer->children(), llvm::IsaPred<SwitchCase, LabelStmt>) ||
        containsNode(Loop, [&](const Stmt &Node) {
          return isa<GotoStmt>(Node) ||
                 (isa<ReturnStmt>(Node) && !isOwnLocal(Changed.Root));
        }))
      continue;
    site::Collected Found;
    Found.Name = Index.textOf(Changed.Whole->getSourceRange()).str();
    Found.Loop = Index.spanOf(Loop->getSourceRange());
    Found.Insertion = *After;
    Found.CanBeMerged = canBeMerged(Type);
    Found.Holds = holdingOf(Type);
    for (const Stmt *Body : Loop->children())
      if (isa_and_nonnull<CompoundStmt>(Body) && Body->getBeginLoc().isFileID())
        Found.BodyBegin = Index.spanOf(Body->getBeginLoc()).End;
    Facts.add(std::move(Found), Target.getSourceRange());
  }
}

void StateRecorder::finish() {
  llvm::MapVector<const ValueDecl *, VariableUses> Used;
  for (const Expr *Mention : Mentions) {
    const auto Named = placeOf(Mention, File);
    if (!Named)
      continue;
    VariableUses &Its = Used[Named->Variable];
    if (Its.Variable.empty()) {
      Its.Variable = File.Index.valueOf(*Named->Variable);
      const VarDecl *Root =
          isa<FieldDecl>(Named->Variable) ? nullptr : Named->Root;
      // A lambda's captures are declared in the function around it.
      if (isOwnLocal(Root))
        Its.Declared = File.Index.spanOf(Root->getLocation());
      else
        Its.IsParameter = isa_and_nonnull<ParmVarDecl>(Root);
      Its.IsCaptured = Root && Root->hasLocalStorage() &&
                       Root->getDeclContext() != Facts.Declaration;
    }
    if (!Unread.contains(Mention))
      Its.Reads.push_back(File.Index.spanOf(Mention->getSourceRange()).Begin);
  }
  for (VariableUses &Its : llvm::make_second_range(Used))
    Facts.Result.Figures.Variables.push_back(std::move(Its));
}

} // namespace mezzo
