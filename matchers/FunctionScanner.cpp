#include "matchers/FunctionScanner.h"

#include "matchers/Expressions.h"
#include "matchers/Hazards.h"
#include "matchers/LibraryCalls.h"
#include "matchers/LocalVersions.h"
#include "matchers/Signatures.h"
#include "matchers/TensorOps.h"
#include "matchers/TermBuilder.h"
#include "matchers/WeightUses.h"
#include "clang/AST/ASTLambda.h"

using namespace clang;

namespace mezzo {
namespace {

class Scanner {
public:
  Scanner(Unit &File, const FunctionDecl *Declaration)
      : Facts(File, Declaration), Library(Facts), Locals(Facts), File(File) {}

  /// Returns where the tensors in `Node`'s value may come from.
  Values walk(const Stmt *Node) {
    if (!Node || isa<UnaryExprOrTypeTraitExpr, CXXNoexceptExpr>(Node))
      return {};
    Values Found = visit(*Node);
    const auto *Expression = dyn_cast<Expr>(Node);
    // `object.method` has no type of its own, and stands for the object.
    if (!Expression || !(File.Types.carriesDtype(Expression->getType()) ||
                         Expression->hasPlaceholderType()))
      Found.clear();
    if (!Expression)
      Facts.Walked.clear();
    else if (!Found.empty())
      Facts.Walked[Expression] = Found;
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
    Locals.declare(Variable);
    Facts.addFlow(Initial, Name);
    if (isWritable(Variable.getType()))
      flowInto(Initial, {{Name}});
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
    Locals.capture(Lambda);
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
    if (!File.Types.carriesDtype(Name.getType()))
      return {};
    if (const StringRef Dtype = File.Torch.dtypeOf(Name); !Dtype.empty()) {
      if (is16Bit(Dtype))
        record16BitType(Name, Facts);
      return {};
    }
    return {{Locals.nameOf(*Name.getDecl())}};
  }

  Values visitMember(const MemberExpr &Member) {
    const auto *Field = dyn_cast<FieldDecl>(Member.getMemberDecl());
    Values Found = walkChildren(Member);
    if (!Field || !File.Types.carriesDtype(Field->getType()))
      return Found;
    if (isModule(dyn_cast<CXXRecordDecl>(Field->getParent())))
      Facts.Result.ReadsModuleTensors |= !isDtype(Field->getType());
    Found.push_back(
        {isLayerWeight(*Field)
             ? Facts.add(SiteKind::Weights, Member.getSourceRange()).value()
             : File.Index.valueOf(*Field)});
    return Found;
  }

  void flowInto(const Values &Targets, const Values &Stored) {
    for (const Value &Target : Targets)
      if (Target.Via < Passage::Widened)
        Facts.addFlow(through(Target.Via, Stored), Target.Name);
  }

  void recordStore(const Expr &Target, const Expr &Where,
                   const Values &Stored) {
    const StoreReach Effect = reachOfAssignmentTo(&Target);
    if (Effect == StoreReach::Function || Stored.empty())
      return;
    if (Effect == StoreReach::Program) {
      Facts.add(SiteKind::Escape, Where.getSourceRange(), Stored).Reason =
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
    // The result may depend on any input, but only the body shows how.
    Site &Added = Facts.addWrappable(SiteKind::Call, Call,
                                     through(Passage::Widened, Inputs));
    Added.Callee = Id;
    Added.Name = Callee.getQualifiedNameAsString();
    Facts.addFlow({{resultValue(Id)}}, Added.value());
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
      if (isWritable(Type) && File.Types.holdsTensors(Type)) {
        flowInto(Passed[I], {{outputValue(Id)}});
        recordStore(*Arguments[I], *Arguments[I], {{outputValue(Id)}});
      }
    }
    return Added;
  }

  Values visitCall(const CallExpr &Call) {
    const FunctionDecl *Callee = calleeOf(Call);
    const Expr *Receiver = receiverOf(Call);
    const ArrayRef<const Expr *> Arguments = argumentsOf(Call);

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
    CallValues Flowing{Object, Given};

    const Api Meaning = File.Torch.of(Callee);
    if (Callee && File.Index.isProject(*Callee) && !Callee->isImplicit() &&
        !Callee->isDefaulted() && Meaning != Api::Step)
      return {{callProject(*Callee, Call, Arguments, Passed, Flowing.all())
                   .value()}};
    if (Locals.replaces(Call)) {
      Facts.addFlow(Given, walkUnder(Call, Receiver).front().Name);
      return {};
    }

    recordEffects(Call, Flowing);
    // A library function that is given a callable may return what that does.
    for (const Expr *Argument : Arguments)
      for (const FunctionDecl *Operator :
           callOperatorsOf(classOf(Argument->getType())))
        if (File.Index.isProject(*Operator))
          Flowing.Given.push_back({resultValue(File.Index.idOf(*Operator))});
    callConstructors(Call, Flowing.all());

    const size_t SitesBefore = Facts.Sites.size();
    Values Result = Library.record(Call, Flowing);
    if (isIndirect(Call, Meaning)) {
      Site &Indirect = Facts.addWrappable(
          SiteKind::Indirect, Call, through(Passage::Computed, Flowing.all()));
      Indirect.PassesTensors =
          llvm::any_of(Arguments, [&](const Expr *Argument) {
            return File.Types.holdsTensors(Argument->getType());
          });
      return {{Indirect.value()}};
    }
    const bool HasSite = llvm::any_of(
        llvm::drop_begin(Facts.Sites, SitesBefore),
        [](const Site &Added) { return Added.Kind != SiteKind::Operand; });
    if (!HasSite && mayMeanOtherThings(Call))
      Facts.addWrappable(SiteKind::OtherCall, Call, {});
    return Result;
  }

  /// What a library call leaves in its object or its arguments.
  void recordEffects(const CallExpr &Call, const CallValues &Flowing) {
    const FunctionDecl *Callee = calleeOf(Call);
    const Expr *Receiver = receiverOf(Call);
    if (!Callee)
      return;
    if (!Receiver) {
      if (isNamedAnyOf(Callee, {"swap", "exchange"}))
        for (const Expr *Argument : Call.arguments()) {
          recordStore(*Argument, Call, Flowing.Given);
          flowInto(Facts.Walked.lookup(Argument), Flowing.Given);
        }
    } else if (keepsArguments(*Callee) && !opKindOf(Call, File)) {
      recordStore(*Receiver, Call, Flowing.Given);
      flowInto(Flowing.Object, Flowing.Given);
    } else if (changesInPlace(Call)) {
      flowInto(Flowing.Object, through(Passage::Widened, Flowing.Given));
    }
  }

  /// The library calls a project constructor in `make_unique` and the like.
  void callConstructors(const CallExpr &Call, const Values &Inputs) {
    const CXXRecordDecl *Built = classBuiltBy(Call);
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
    if (const Site *Choice = recordTypeChoice(Construction, Facts))
      Inputs.push_back({Choice->value()});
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
  LocalVersions Locals;
  Unit &File;
};

} // namespace

Function scanFunction(const FunctionDecl &Definition, Unit &File,
                      SmallVectorImpl<const FunctionDecl *> &Met) {
  Scanner Walker(File, &Definition);
  describeSignature(Definition, Walker.Facts);
  Walker.Facts.Result.Body = termOf(Definition, File);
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
  Walker.Facts.Result.Body = termOf(Global, File);
  Walker.initialise(Global);
  return Walker.finish(Met);
}

} // namespace mezzo
