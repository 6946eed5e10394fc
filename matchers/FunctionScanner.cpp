#include "matchers/FunctionScanner.h"

#include "matchers/Expressions.h"
#include "matchers/Hazards.h"
#include "matchers/LibraryCalls.h"
#include "clang/AST/ASTLambda.h"

using namespace clang;

namespace mezzo {
namespace {

/// The call operators of a lambda or functor, instantiated if they are generic.
SmallVector<const FunctionDecl *> callOperatorsOf(const CXXRecordDecl *Class) {
  SmallVector<const FunctionDecl *> Operators;
  if (!Class || !Class->hasDefinition())
    return Operators;
  const DeclarationName Name =
      Class->getASTContext().DeclarationNames.getCXXOperatorName(OO_Call);
  for (const NamedDecl *Member : Class->getDefinition()->lookup(Name)) {
    if (const auto *Generic = dyn_cast<FunctionTemplateDecl>(Member))
      llvm::append_range(Operators, Generic->specializations());
    else if (const auto *Method = dyn_cast<CXXMethodDecl>(Member))
      Operators.push_back(Method);
  }
  return Operators;
}

bool isWritableParameter(QualType Type) {
  return (Type->isLValueReferenceType() || Type->isPointerType()) &&
         !Type->getPointeeType().isConstQualified();
}

/// Whether a library method keeps its arguments in its object.
bool keepsArguments(const FunctionDecl &Method) {
  if (Method.getOverloadedOperator() == OO_Equal)
    return true;
  const StringRef Name = Method.getIdentifier() ? Method.getName() : "";
  return Name.starts_with("push") || Name.contains("emplace") ||
         Name.starts_with("insert") || Name == "assign" || Name == "swap";
}

class Scanner {
public:
  Scanner(Unit &File, const FunctionDecl *Declaration)
      : Facts(File, Declaration), Library(Facts), File(File) {}

  /// Returns where the tensors in `Node`'s value may come from.
  Values walk(const Stmt *Node) {
    if (!Node || isa<UnaryExprOrTypeTraitExpr, CXXNoexceptExpr>(Node))
      return {};
    Values Found = visit(*Node);
    const auto *Expression = dyn_cast<Expr>(Node);
    // `object.method` has no type of its own, and stands for the object.
    if (!Expression || !(File.Types.holdsTensors(Expression->getType()) ||
                         Expression->hasPlaceholderType()))
      Found.clear();
    return Found;
  }

  void initialise(const VarDecl &Variable) {
    // A lambda in a local runs where the local is used.
    if (const auto *Lambda =
            dyn_cast_or_null<LambdaExpr>(asWritten(Variable.getInit()));
        Lambda && Variable.isLocalVarDecl()) {
      walkCaptures(*Lambda);
      return;
    }
    const Values Initial = walk(Variable.getInit());
    const std::string Name = File.Index.valueOf(Variable);
    Facts.addFlow(Initial, Name);
    if (isWritableParameter(Variable.getType()))
      flowBack(Name, Initial);
  }

  Function finish(SmallVectorImpl<const FunctionDecl *> &Met) {
    Library.finish();
    llvm::append_range(Met, Facts.Met);
    return Facts.finish();
  }

  FunctionFacts Facts;

private:
  /// Keeps Facts.Ancestors up to date while the children of a node are walked.
  struct Descent {
    Descent(FunctionFacts &Facts, const Stmt &Node) : Facts(Facts) {
      Facts.Ancestors.push_back(&Node);
    }
    ~Descent() { Facts.Ancestors.pop_back(); }
    FunctionFacts &Facts;
  };

  Values walkUnder(const Stmt &Parent, const Stmt *Child) {
    const Descent Down(Facts, Parent);
    return walk(Child);
  }

  Values walkChildren(const Stmt &Node) {
    Values All;
    for (const Stmt *Child : Node.children())
      llvm::append_range(All, walkUnder(Node, Child));
    return All;
  }

  Values visit(const Stmt &Node) {
    if (const auto *Call = dyn_cast<CallExpr>(&Node))
      return visitCall(*Call);
    if (const auto *Construction = dyn_cast<CXXConstructExpr>(&Node))
      return visitConstruction(*Construction);
    if (const auto *Name = dyn_cast<DeclRefExpr>(&Node))
      return visitName(*Name);
    if (const auto *Member = dyn_cast<MemberExpr>(&Node))
      return visitMember(*Member);
    if (const auto *Lambda = dyn_cast<LambdaExpr>(&Node)) {
      walkCaptures(*Lambda);
      mentionCallable(*Lambda);
    } else if (const auto *Declarations = dyn_cast<DeclStmt>(&Node)) {
      const Descent Down(Facts, Node);
      for (const Decl *Declared : Declarations->decls())
        if (const auto *Variable = dyn_cast<VarDecl>(Declared))
          initialise(*Variable);
    } else if (const auto *Return = dyn_cast<ReturnStmt>(&Node)) {
      Facts.addFlow(walkChildren(*Return), resultValue(Facts.Result.Id));
    } else if (const auto *Default = dyn_cast<CXXDefaultInitExpr>(&Node)) {
      return walkUnder(Node, Default->getExpr());
    } else if (const auto *Captured = dyn_cast<CapturedStmt>(&Node)) {
      recordThreads(Node, Facts);
      walkUnder(Node, Captured->getCapturedStmt());
    } else {
      return walkChildren(Node);
    }
    return {};
  }

  void walkCaptures(const LambdaExpr &Lambda) {
    const Descent Down(Facts, Lambda);
    for (const LambdaCapture &Capture : Lambda.captures())
      if (Lambda.isInitCapture(&Capture))
        initialise(*cast<VarDecl>(Capture.getCapturedVar()));
    llvm::append_range(Facts.Met, callOperatorsOf(Lambda.getLambdaClass()));
  }

  void mention(const FunctionDecl &Mentioned, const Expr &Where) {
    if (File.Index.isProject(Mentioned)) {
      Facts.add(SiteKind::Mention, Where.getSourceRange()).Callee =
          File.Index.idOf(Mentioned);
      Facts.Met.push_back(&Mentioned);
    }
  }

  void mentionCallable(const Expr &Callable) {
    for (const FunctionDecl *Operator :
         callOperatorsOf(classOf(Callable.getType())))
      mention(*Operator, Callable);
  }

  Values visitName(const DeclRefExpr &Name) {
    if (const auto *Named = dyn_cast<FunctionDecl>(Name.getDecl())) {
      const Api Meaning = File.Torch.of(Named);
      if (Meaning == Api::Backward || Meaning == Api::Step)
        Facts.add(SiteKind::Blocker, Name.getSourceRange()).Reason =
            "the program calls '" + Named->getNameAsString() +
            "' through a pointer; call it directly";
      mention(*Named, Name);
      return {};
    }
    if (!isModule(classOf(Name.getType())))
      mentionCallable(Name);
    if (!File.Types.holdsTensors(Name.getType()))
      return {};
    return {File.Index.valueOf(*Name.getDecl())};
  }

  Values visitMember(const MemberExpr &Member) {
    const auto *Field = dyn_cast<FieldDecl>(Member.getMemberDecl());
    Values Found = walkChildren(Member);
    if (!Field || !File.Types.holdsTensors(Field->getType()))
      return Found;
    if (isModule(dyn_cast<CXXRecordDecl>(Field->getParent())))
      Facts.Result.ReadsModuleTensors = true;
    Found.push_back(File.Index.valueOf(*Field));
    return Found;
  }

  void flowBack(const std::string &From, const Values &Targets) {
    for (const std::string &Target : Targets)
      Facts.addFlow({From}, Target);
  }

  void recordStore(const Expr &Target, const Expr &Where,
                   const Values &Stored) {
    const Reach Effect = reachOfAssignmentTo(&Target);
    if (Effect == Reach::Function || Stored.empty())
      return;
    if (Effect == Reach::Program) {
      Facts.add(SiteKind::ValueHazard, Where.getSourceRange(), Stored).Reason =
          "a 16-bit tensor would be stored here, and outlive the region";
      return;
    }
    Facts.add(SiteKind::OutStore, Where.getSourceRange(), Stored).Reason =
        "a 16-bit tensor would leave through a parameter here, and not be "
        "upcast";
    Facts.addFlow(Stored, outputValue(Facts.Result.Id));
  }

  /// Records a call of a project function, and the flows through its signature.
  const Site &callProject(const FunctionDecl &Callee, const Expr &Call,
                          ArrayRef<const Expr *> Arguments,
                          ArrayRef<Values> Passed, const Values &Inputs) {
    const std::string &Id = File.Index.idOf(Callee);
    Site &Added = Facts.addWrappable(SiteKind::Call, Call, Inputs);
    Added.Callee = Id;
    Added.Name = Callee.getQualifiedNameAsString();
    Facts.addFlow({resultValue(Id)}, Added.value());
    Facts.Met.push_back(&Callee);

    const auto NotePassed = [&](QualType Type) {
      Added.PassesTensors |= File.Types.holdsTensors(Type);
      Added.PassesModel |= File.Types.holdsModule(Type);
      Added.PassesOptimizer |= File.Types.holdsOptimizer(Type);
    };
    if (const auto *Method = dyn_cast<CXXMethodDecl>(&Callee);
        Method && Method->isInstance() && !isa<CXXConstructorDecl>(Method))
      NotePassed(Method->getThisType());
    for (unsigned I = 0; I < Arguments.size() && I < Callee.getNumParams();
         ++I) {
      const QualType Type = Callee.getParamDecl(I)->getType();
      NotePassed(Type);
      Facts.addFlow(Passed[I], parameterValue(Id, I));
      if (isWritableParameter(Type) && File.Types.holdsTensors(Type)) {
        flowBack(outputValue(Id), Passed[I]);
        recordStore(*Arguments[I], *Arguments[I], {outputValue(Id)});
      }
    }
    return Added;
  }

  Values visitCall(const CallExpr &Call) {
    const FunctionDecl *Callee = calleeOf(Call);
    const Expr *Receiver = receiverOf(Call);
    ArrayRef<const Expr *> Arguments(Call.getArgs(), Call.getNumArgs());
    if (Receiver && isa<CXXOperatorCallExpr>(Call))
      Arguments = Arguments.drop_front();

    Values Object;
    // Calling a lambda by its name is a call, and not also a mention.
    if (Receiver && !(Callee && isLambdaCallOperator(Callee) &&
                      isa<DeclRefExpr>(asWritten(Receiver))))
      Object = walkUnder(Call, isa<CXXMemberCallExpr>(Call) ? Call.getCallee()
                                                            : Receiver);
    else if (!Callee)
      walkUnder(Call, Call.getCallee());
    SmallVector<Values> Passed;
    Values Given;
    for (const Expr *Argument : Arguments)
      llvm::append_range(Given, Passed.emplace_back(walkUnder(Call, Argument)));
    Values Inputs = Object;
    llvm::append_range(Inputs, Given);

    const Api Meaning = File.Torch.of(Callee);
    if (Callee && File.Index.isProject(*Callee) && !Callee->isImplicit() &&
        !Callee->isDefaulted() && Meaning != Api::Step)
      return {callProject(*Callee, Call, Arguments, Passed, Inputs).value()};

    // A library function that is given a callable may return what that does.
    for (const Expr *Argument : Arguments)
      for (const FunctionDecl *Operator :
           callOperatorsOf(classOf(Argument->getType())))
        if (File.Index.isProject(*Operator))
          Inputs.push_back(resultValue(File.Index.idOf(*Operator)));
    if (Callee && Receiver) {
      const bool Keeps = keepsArguments(*Callee);
      if (Keeps)
        recordStore(*Receiver, Call, Given);
      if (Keeps || changesInPlace(Call))
        for (const std::string &Target : Object)
          Facts.addFlow(Given, Target);
    } else if (isNamedAnyOf(Callee, {"swap", "exchange"})) {
      for (const Expr *Argument : Arguments)
        recordStore(*Argument, Call, Given);
    }

    callConstructors(Call, Inputs);

    const size_t SitesBefore = Facts.Sites.size();
    if (const Site *Result = Library.record(Call, Inputs))
      return {Result->value()};
    if (isIndirect(Call, Meaning)) {
      Site &Indirect = Facts.addWrappable(SiteKind::Indirect, Call, Inputs);
      Indirect.PassesTensors =
          llvm::any_of(Arguments, [&](const Expr *Argument) {
            return File.Types.holdsTensors(Argument->getType());
          });
      return {Indirect.value()};
    }
    if (Facts.Sites.size() == SitesBefore && mayMeanOtherThings(Call))
      Facts.addWrappable(SiteKind::OtherCall, Call, {});
    return Inputs;
  }

  /// The library calls a project constructor in `make_unique` and the like.
  void callConstructors(const CallExpr &Call, const Values &Inputs) {
    const FunctionDecl *Callee = Call.getDirectCallee();
    const CXXRecordDecl *Built = nullptr;
    if (isNamedAnyOf(Callee, {"emplace", "emplace_back"}))
      Built = classOf(Call.getType());
    else if (isNamedAnyOf(Callee, {"make_unique", "make_shared"}) &&
             Callee->isFunctionTemplateSpecialization())
      Built =
          classOf(Callee->getTemplateSpecializationArgs()->get(0).getAsType());
    if (!Built || !Built->hasDefinition() || !File.Index.isProject(*Built))
      return;
    for (const CXXConstructorDecl *Constructor :
         Built->getDefinition()->ctors())
      if (Constructor->isUsed() && !Constructor->isTrivial() &&
          !Constructor->isCopyOrMoveConstructor()) {
        callProject(*Constructor, Call, {}, {}, Inputs);
        for (const ParmVarDecl *Parameter : Constructor->parameters())
          Facts.addFlow(Inputs, File.Index.valueOf(*Parameter));
      }
  }

  bool isIndirect(const CallExpr &Call, Api Meaning) const {
    const FunctionDecl *Callee = Call.getDirectCallee();
    return !Callee || Meaning == Api::Functional ||
           (Callee->getOverloadedOperator() == OO_Call &&
            isOrDerivesFrom(classOf(Call.getArg(0)->getType()),
                            "std::function"));
  }

  /// Whether another instantiation could have a site at this very text.
  bool mayMeanOtherThings(const CallExpr &Call) const {
    const FunctionDecl *Callee = Call.getDirectCallee();
    return Facts.Declaration && Facts.Declaration->isTemplateInstantiation() &&
           (isa<CXXMemberCallExpr>(Call) ||
            Callee->getOverloadedOperator() == OO_Call) &&
           !isa<CXXConversionDecl>(Callee);
  }

  Values visitConstruction(const CXXConstructExpr &Construction) {
    const ArrayRef<const Expr *> Arguments(Construction.getArgs(),
                                           Construction.getNumArgs());
    const size_t SitesBefore = Facts.Sites.size();
    SmallVector<Values> Passed;
    Values Inputs;
    for (const Expr *Argument : Arguments)
      llvm::append_range(
          Inputs, Passed.emplace_back(walkUnder(Construction, Argument)));
    Library.record(Construction, Inputs);
    if (isOrDerivesFrom(classOf(Construction.getType()),
                        "torch::nn::Functional"))
      for (Site &Inside : llvm::drop_begin(Facts.Sites, SitesBefore))
        if (Inside.Kind == SiteKind::Mention)
          Inside.Kind = SiteKind::Contains;
    const CXXConstructorDecl &Constructor = *Construction.getConstructor();
    if (File.Index.isProject(Constructor) && !Constructor.isTrivial() &&
        !Constructor.isCopyOrMoveConstructor())
      callProject(Constructor, Construction, Arguments, Passed, Inputs);
    return Inputs;
  }

  LibraryCalls Library;
  Unit &File;
};

FunctionRole roleOf(const FunctionDecl &Definition, TorchApi &Torch) {
  if (Definition.isMain())
    return FunctionRole::Main;
  const auto *Method = dyn_cast<CXXMethodDecl>(&Definition);
  if (!Method || isa<CXXConstructorDecl, CXXDestructorDecl>(Method))
    return FunctionRole::Plain;
  if (Torch.of(Method) == Api::Step)
    return FunctionRole::OptimizerStep;
  if (isOrDerivesFrom(Method->getParent(), "torch::autograd::Function"))
    return FunctionRole::AutogradFunction;
  return isModule(Method->getParent()) ? FunctionRole::ModuleMethod
                                       : FunctionRole::Plain;
}

/// Lets a call of any method that `Method` overrides reach the scanned one.
void linkOverridden(const CXXMethodDecl &Method, FunctionFacts &Facts) {
  const std::string &Id = Facts.Result.Id;
  for (const CXXMethodDecl *Base : Method.overridden_methods()) {
    const std::string &BaseId = Facts.File.Index.idOf(*Base);
    Facts.Result.Overrides.push_back(BaseId);
    Facts.addFlow({resultValue(Id)}, resultValue(BaseId));
    Facts.addFlow({outputValue(Id)}, outputValue(BaseId));
    for (unsigned I = 0; I < Method.getNumParams(); ++I)
      Facts.addFlow({parameterValue(BaseId, I)}, parameterValue(Id, I));
    linkOverridden(*Base, Facts);
  }
}

} // namespace

Function scanFunction(const FunctionDecl &Definition, Unit &File,
                      SmallVectorImpl<const FunctionDecl *> &Met) {
  Scanner Walker(File, &Definition);
  Function &Result = Walker.Facts.Result;
  Result.Id = File.Index.idOf(Definition);
  Result.Role = roleOf(Definition, File.Torch);
  const auto *Method = dyn_cast<CXXMethodDecl>(&Definition);
  Result.MayBeRoot =
      File.Index.Sources.isInMainFile(Definition.getLocation()) ||
      Result.Role == FunctionRole::AutogradFunction ||
      (Method && !isLambdaCallOperator(Method) &&
       (Method->isVirtual() || !Method->getIdentifier()));
  Result.TakesTensors =
      llvm::any_of(Definition.parameters(), [&](const ParmVarDecl *Parameter) {
        return File.Types.holdsTensors(Parameter->getType());
      });
  if (Method)
    linkOverridden(*Method, Walker.Facts);

  if (const auto *Constructor = dyn_cast<CXXConstructorDecl>(&Definition))
    for (const CXXCtorInitializer *Initialiser : Constructor->inits()) {
      const Values Initial = Walker.walk(Initialiser->getInit());
      if (const FieldDecl *Field = Initialiser->getAnyMember())
        Walker.Facts.addFlow(Initial, File.Index.valueOf(*Field));
    }
  Walker.walk(Definition.getBody());
  return Walker.finish(Met);
}

Function scanGlobal(const VarDecl &Global, Unit &File,
                    SmallVectorImpl<const FunctionDecl *> &Met) {
  Scanner Walker(File, nullptr);
  Walker.Facts.Result.Id = "initialiser of " + File.Index.valueOf(Global);
  Walker.initialise(Global);
  return Walker.finish(Met);
}

} // namespace mezzo
