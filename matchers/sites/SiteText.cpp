#include "matchers/sites/SiteText.h"

#include "matchers/torch/Expressions.h"
#include "clang/AST/StmtCXX.h"
#include "clang/Lex/Lexer.h"

using namespace clang;

namespace mezzo {

/// Whether a lambda around this node would change it, or some compiler could
/// not capture what it names.
static bool resistsLambda(const Stmt &Node) {
  if (isa<PredefinedExpr, SourceLocExpr, StmtExpr>(Node))
    return true;
  if (const auto *Default = dyn_cast<CXXDefaultArgExpr>(&Node))
    return containsNode(Default->getExpr(), resistsLambda);
  if (const auto *Name = dyn_cast<DeclRefExpr>(&Node)) {
    const CXXRecordDecl *Class = Name->getType()->getAsCXXRecordDecl();
    return isa<BindingDecl>(Name->getDecl()) ||
           Name->getDecl()->getType()->isVariablyModifiedType() ||
           (Class && Class->isAnonymousStructOrUnion());
  }
  // The result may point into memory that would end with the lambda.
  const auto *Call = dyn_cast<CallExpr>(&Node);
  const FunctionDecl *Callee = Call ? Call->getDirectCallee() : nullptr;
  return isNamedAnyOf(Callee, {"alloca", "__builtin_alloca"}) ||
         (isNamedAnyOf(Callee, {"from_blob"}) &&
          containsNode(Call->getArg(0), [](const Stmt &Part) {
            return isa<MaterializeTemporaryExpr>(Part);
          }));
}

/// There a lambda's type is dependent, so `.item<float>()` would not parse.
static bool isInTemplate(const DeclContext *Scope) {
  for (; Scope; Scope = Scope->getParent())
    if (const auto *Function = dyn_cast<FunctionDecl>(Scope);
        Function && Function->isTemplateInstantiation())
      return true;
  return false;
}

static bool assignsOuterTensor(const Expr &Expression, UnitContext &File) {
  return containsNode(&Expression, [&](const Stmt &Node) {
    const auto *Call = dyn_cast<CXXOperatorCallExpr>(&Node);
    return Call && Call->getOperator() == OO_Equal &&
           File.Types.holdsTensors(Call->getType()) &&
           isPlainPath(Call->getArg(0), Expression.getBeginLoc(),
                       File.Index.Sources);
  });
}

static bool canBeMoved(QualType Type) {
  const CXXRecordDecl *Class = Type->getAsCXXRecordDecl();
  if (!Class || !Class->hasDefinition() || Class->hasSimpleMoveConstructor() ||
      Class->hasSimpleCopyConstructor())
    return true;
  return llvm::any_of(Class->ctors(), [](const CXXConstructorDecl *Each) {
    return Each->isCopyOrMoveConstructor() && !Each->isDeleted();
  });
}

StringRef obstacleToCasting(const Expr &Expression, UnitContext &File) {
  if (!File.Index.spelledSpan(Expression.getSourceRange()))
    return InMacroBody;
  return File.Types.canBeUpcast(Expression.getType())
             ? ""
             : "its tensors are inside an object";
}

std::optional<InsertionPoint> insertionAtStartOf(const FunctionDecl &Function,
                                                 SourceIndex &Index) {
  const auto *Body = dyn_cast_or_null<CompoundStmt>(Function.getBody());
  if (!Body || Function.isImplicit() || Function.isDefaulted() ||
      !Body->getLBracLoc().isFileID())
    return std::nullopt;
  return InsertionPoint{Index.spanOf(Body->getLBracLoc()).End,
                        Index.spanOf(Function.getLocation()).Begin,
                        Placement::AfterBrace};
}

void describeWrapping(const Expr &Expression, const FunctionDecl *Function,
                      UnitContext &File, Site &Result) {
  const QualType Type = Expression.getType();
  auto &Wrapped = Result.get<site::Wrappable>();
  Wrapped.ReturnsSeveral = File.Types.holdsTensors(Type) && !isTensor(Type);
  Wrapped.HidesTensors = !File.Types.canBeUpcast(Type);
  Wrapped.IsVoid = Type->isVoidType();
  // A macro may also put its argument in `decltype`.
  Wrapped.AvoidsLambda = !Function || isInTemplate(Function) ||
                         Expression.getBeginLoc().isMacroID() ||
                         containsNode(&Expression, resistsLambda);

  if (!File.Index.spelledSpan(Expression.getSourceRange()))
    Result.Obstacle = InMacroBody;
  else if (Expression.isGLValue())
    Result.Obstacle = "it returns a reference, which a region cannot upcast";
  else if (!canBeMoved(Type))
    Result.Obstacle = "its result cannot be moved out of a region";
  else if (containsNode(&Expression, [](const Stmt &Node) {
             return isa<CoroutineSuspendExpr>(Node);
           }))
    Result.Obstacle =
        "its arguments suspend a coroutine, and a region stays on its thread";
  else if (assignsOuterTensor(Expression, File))
    Result.Obstacle =
        "its arguments assign a tensor, which would not be upcast";
}

/// Whether it could matter when `Expression` is evaluated.
static bool mayHaveEffects(const Expr *Expression, UnitContext &File) {
  return containsNode(Expression, [&](const Stmt &Node) {
    if (const auto *Unary = dyn_cast<UnaryOperator>(&Node))
      return Unary->isIncrementDecrementOp();
    const auto *Call = dyn_cast<CallExpr>(&Node);
    const FunctionDecl *Callee = Call ? calleeOf(*Call) : nullptr;
    if (!Callee)
      return Call != nullptr;
    const std::string Name = Callee->getNameAsString();
    return File.Index.isProject(*Callee) || Name == "forward" ||
           StringRef(Name).ends_with("_") || StringRef(Name).contains("rand") ||
           StringRef(Name).contains("dropout");
  });
}

/// The `.` or `->`. In an instantiation, Clang only guesses where it is.
static std::optional<Token> accessOperatorOf(const MemberExpr &Member,
                                             SourceIndex &Index) {
  const std::optional<Token> Before = Lexer::findPreviousToken(
      Index.Sources.getSpellingLoc(Member.hasTemplateKeyword()
                                       ? Member.getTemplateKeywordLoc()
                                       : Member.getMemberLoc()),
      Index.Sources, Index.Language, /*IncludeComments=*/false);
  return Before && Before->isOneOf(tok::period, tok::arrow) ? Before
                                                            : std::nullopt;
}

void describeCallSyntax(const CallExpr &Call, UnitContext &File, Site &Result) {
  SourceIndex &Index = File.Index;
  CallSyntax &Syntax = Result.get<site::Redirectable>().Syntax;
  Syntax.HasArguments =
      Call.getNumArgs() > 0 && !Call.getArg(0)->isDefaultArgument();
  const Expr *Callee = Call.getCallee()->IgnoreImplicit();
  const std::optional<Token> Parenthesis =
      Lexer::findNextToken(Index.Sources.getSpellingLoc(Callee->getEndLoc()),
                           Index.Sources, Index.Language);
  const auto Open = Parenthesis ? Index.spelledSpan(Parenthesis->getLocation())
                                : std::nullopt;
  if (!Index.spelledSpan(Call.getSourceRange()) || !Open ||
      !Parenthesis->is(tok::l_paren) || !Result.Where.contains(*Open)) {
    Result.Obstacle = InMacroBody;
    return;
  }
  Syntax.ArgumentsBegin = Open->End;
  if (!isa<CXXMemberCallExpr>(Call))
    return;

  const auto *Member = dyn_cast<MemberExpr>(Callee);
  if (Member && Member->isImplicitAccess() && !Member->hasQualifier()) {
    Syntax.OnThis = true;
    return;
  }
  if (!Member || Member->hasQualifier()) {
    Result.Obstacle =
        "it is not written as 'object.method(...)'; write mezzo's call by hand";
    return;
  }
  const std::optional<Token> Operator = accessOperatorOf(*Member, Index);
  const auto Dot =
      Operator ? Index.spelledSpan(Operator->getLocation()) : std::nullopt;
  if (!Operator || !Dot || !Result.Where.contains(*Dot)) {
    Result.Obstacle = InMacroBody;
    return;
  }
  Syntax.HasReceiver = true;
  Syntax.ThroughPointer = Member->isArrow();
  // Space before the dot goes, unless it ends a comment.
  const std::optional<Token> Last =
      Lexer::findPreviousToken(Operator->getLocation(), Index.Sources,
                               Index.Language, /*IncludeComments=*/true);
  const bool IsAdjacent = Last && Last->isNot(tok::comment);
  Syntax.ReceiverEnd =
      IsAdjacent ? Index.Sources.getFileOffset(Last->getEndLoc()) : Dot->Begin;
  const auto *Parenthesised =
      dyn_cast<ParenExpr>(Member->getBase()->IgnoreImplicit());
  const auto *Inner = Parenthesised
                          ? dyn_cast<BinaryOperator>(asWritten(Parenthesised))
                          : nullptr;
  Syntax.ReceiverInParentheses =
      Parenthesised && IsAdjacent && !Member->isArrow() &&
      Parenthesised->getLParen().isFileID() && !(Inner && Inner->isCommaOp());

  // An object is evaluated before the arguments, but arguments in any order.
  if (mayHaveEffects(Member->getBase(), File) &&
      llvm::any_of(Call.arguments(), [&](const Expr *Argument) {
        return mayHaveEffects(Argument, File);
      }))
    Result.Obstacle = "its object and its arguments both have side effects, "
                      "whose order would change; put one in a variable";
}

/// Whether `Root` has a std::move of `Moved`, or of anything if that is null.
static bool moves(const Stmt *Root, const ValueDecl *Moved = nullptr) {
  return containsNode(Root, [&](const Stmt &Node) {
    const auto *Call = dyn_cast<CallExpr>(&Node);
    const auto *Name = Call && Call->isCallToStdMove()
                           ? dyn_cast<DeclRefExpr>(asWritten(Call->getArg(0)))
                           : nullptr;
    return Name && (!Moved || Name->getDecl() == Moved);
  });
}

/// The member into which a constructor moves the parameter that `Model` names.
static const FieldDecl *memberThatTook(const Expr *Model,
                                       const FunctionDecl *Function) {
  const auto *Constructor = dyn_cast_or_null<CXXConstructorDecl>(Function);
  const auto *Name = dyn_cast<DeclRefExpr>(Model);
  if (Constructor && Name)
    for (const CXXCtorInitializer *Initialiser : Constructor->inits())
      if (moves(Initialiser->getInit(), Name->getDecl()) &&
          Initialiser->getMember() &&
          classOf(Initialiser->getMember()->getType()) ==
              classOf(Name->getType()))
        return Initialiser->getMember();
  return nullptr;
}

std::optional<InsertionPoint> insertionAfter(const Stmt &Statement,
                                             SourceIndex &Index) {
  const std::optional<Span> Text =
      Index.spelledSpan(Statement.getSourceRange());
  if (!Text || Statement.getBeginLoc().isMacroID())
    return std::nullopt;
  if (Index.textOf(Statement.getSourceRange()).ends_with(";"))
    return InsertionPoint{Text->End, Text->Begin};
  // The range of most statements stops short of their semicolon.
  const std::optional<Token> Next = Lexer::findNextToken(
      Statement.getEndLoc(), Index.Sources, Index.Language);
  return InsertionPoint{Next && Next->is(tok::semi)
                            ? Index.Sources.getFileOffset(Next->getEndLoc())
                            : Text->End,
                        Text->Begin};
}

static std::optional<InsertionPoint> insertionBeside(const Stmt &Statement,
                                                     SourceIndex &Index) {
  const std::optional<InsertionPoint> After = insertionAfter(Statement, Index);
  if (After && (isa<ReturnStmt>(Statement) || moves(&Statement)))
    return InsertionPoint{After->Neighbour, After->Neighbour,
                          Placement::BeforeStatement};
  return After;
}

static bool attachTakes(QualType Pointer) {
  const CXXRecordDecl *Class = Pointer->getAsCXXRecordDecl();
  return isOrDerivesFrom(Class, "torch::nn::ModuleHolder") ||
         isOrDerivesFrom(Class, "std::shared_ptr") ||
         isOrDerivesFrom(Class, "std::unique_ptr");
}

std::optional<site::Parameters>
describeModelUse(const CXXMemberCallExpr &Call,
                 ArrayRef<const Stmt *> Ancestors, const FunctionDecl *Function,
                 UnitContext &File) {
  SourceIndex &Index = File.Index;
  std::optional<InsertionPoint> Insertion;
  SourceLocation Limit;
  const auto Block =
      llvm::find_if(llvm::reverse(Ancestors), llvm::IsaPred<CompoundStmt>);
  if (Block != Ancestors.rend()) {
    const Stmt &Statement = Block == Ancestors.rbegin() ? Call : **(Block - 1);
    Insertion = insertionBeside(Statement, Index);
    Limit = Statement.getBeginLoc();
  } else if (Function && Function->getBody() &&
             Index.spanOf(Function->getBody()->getBeginLoc()).File ==
                 Index.spanOf(Call.getSourceRange()).File) {
    Limit = Function->getBody()->getBeginLoc();
    Insertion = insertionAtStartOf(*Function, Index);
  }

  const Expr *Model = asWritten(Call.getImplicitObjectArgument());
  std::string Prefix;
  if (const auto *Arrow = dyn_cast<CXXOperatorCallExpr>(Model);
      Arrow && Arrow->getOperator() == OO_Arrow) {
    Model = asWritten(Arrow->getArg(0));
    Prefix = attachTakes(Model->getType()) ? "" : "*";
  }
  const StringRef Text =
      isa<CXXThisExpr>(Model) ? "*this" : Index.textOf(Model->getSourceRange());
  if (!Insertion || Text.empty() || !isPlainPath(Model, Limit, Index.Sources))
    return std::nullopt;
  const FieldDecl *NewOwner = memberThatTook(Model, Function);
  return site::Parameters{
      Prefix + (NewOwner ? "this->" + NewOwner->getNameAsString() : Text.str()),
      *Insertion};
}

} // namespace mezzo
