#include "matchers/sites/Recorders.h"
#include "matchers/sites/Scanner.h"
#include "matchers/torch/Expressions.h"
#include "matchers/torch/TensorOps.h"
#include "clang/AST/ASTLambda.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace clang;

namespace mezzo {

void Scanner::flowInto(const Values &Targets, const Values &Stored) {
  for (const Value &Target : Targets)
    if (Target.Via < FlowKind::Widened)
      Facts.addFlow(through(Target.Via, Stored), Target.Name);
}

void Scanner::recordStore(const Expr &Target, const Expr &Where,
                          const Values &Stored) {
  const StoreScope Effect = scopeOfAssignmentTo(&Target);
  if (Effect == StoreScope::Function || Stored.empty())
    return;
  if (Effect == StoreScope::Program) {
    Facts.add(
        site::Escape{
            {"a 16-bit tensor would be stored here, and outlive the region"}},
        Where.getSourceRange(), Stored);
    return;
  }
  Facts.add(
      site::OutParameterStore{
          {"a 16-bit tensor would leave through a parameter here, and not be "
           "upcast"}},
      Where.getSourceRange(), Stored);
  Facts.addFlow(Stored, outputValue(Facts.Result.Id));
}

const Site &Scanner::callProject(const FunctionDecl &Callee, const Expr &Call,
                                 ArrayRef<const Expr *> Arguments,
                                 ArrayRef<Values> Passed,
                                 const Values &Inputs) {
  const std::string &Id = File.Index.idOf(Callee);
  // The result may depend on any input, but only the body shows how.
  Site &Added = Facts.addWrappable(site::Call(), Call,
                                   through(FlowKind::Widened, Inputs));
  auto &Made = Added.get<site::Call>();
  Made.FunctionId = Id;
  Made.ReturnsTensors = File.Types.holdsTensors(Callee.getReturnType());
  Made.Name = Callee.getQualifiedNameAsString();
  Facts.addFlow({{resultValue(Id)}}, Added.value());
  Facts.Discovered.push_back(&Callee);

  const auto NotePassed = [&](QualType Type) {
    Made.PassesTensors |= File.Types.holdsTensors(Type);
    Made.PassesModel |= File.Types.holdsModule(Type);
    Made.PassesOptimizer |= File.Types.holdsOptimizer(Type);
  };
  if (const auto *Method = dyn_cast<CXXMethodDecl>(&Callee);
      Method && Method->isInstance() && !isa<CXXConstructorDecl>(Method))
    NotePassed(Method->getThisType());
  for (unsigned I = 0; I < Arguments.size() && I < Callee.getNumParams(); ++I) {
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

Values Scanner::visitCall(const CallExpr &Call) {
  Values Result = visitAsDirectCall(Call);
  if (!isEngineCall(Call))
    return Result;
  const site::Region Engine{{}, /*ExcludesArguments=*/true};
  return {{Facts.addWrappable(Engine, Call, Result).value()}};
}

Values Scanner::walkObjectOf(const CallExpr &Call) {
  const FunctionDecl *Callee = calleeOf(Call);
  const Expr *Receiver = receiverOf(Call);
  if (!Receiver) {
    if (!Callee)
      walkUnder(Call, Call.getCallee());
    return {};
  }
  if (Callee && isLambdaCallOperator(Callee) &&
      isa<DeclRefExpr>(asWritten(Receiver)))
    return {};
  const llvm::SaveAndRestore Calling(
      Called, Callee && Callee->getOverloadedOperator() == OO_Call
                  ? asWritten(Receiver)
                  : nullptr);
  return walkUnder(Call,
                   isa<CXXMemberCallExpr>(Call) ? Call.getCallee() : Receiver);
}

Values Scanner::visitAsDirectCall(const CallExpr &Call) {
  const FunctionDecl *Callee = calleeOf(Call);
  const Expr *Receiver = receiverOf(Call);
  const ArrayRef<const Expr *> Arguments = argumentsOf(Call);

  const Values Object = walkObjectOf(Call);
  SmallVector<Values> Passed;
  Values Given;
  for (const Expr *Argument : Arguments)
    llvm::append_range(Given, Passed.emplace_back(walkUnder(Call, Argument)));
  CallValues Flowing{Object, Given};

  // mpicxx gives its headers with -I, so they look like the project's.
  if (isNamedAnyOf(Callee, {"MPI_Init", "MPI_Init_thread"}))
    Facts.add(site::OwnMpi(), Call.getSourceRange());
  const Api Meaning = File.Torch.of(Callee);
  if (Callee && File.Index.isProject(*Callee) && !Callee->isImplicit() &&
      !Callee->isDefaulted() && Meaning != Api::Step)
    return {
        {callProject(*Callee, Call, Arguments, Passed, Flowing.all()).value()}};
  if (Locals.replaces(Call)) {
    Facts.addFlow(Given, walkUnder(Call, Receiver).front().Name);
    return {};
  }

  recordEffects(Call, Flowing);
  // A library function may pass its other arguments to a callable, and return
  // what that does.
  for (const Expr *Argument : Arguments)
    for (const FunctionDecl *Operator :
         callOperatorsOf(classOf(Argument->getType())))
      if (File.Index.isProject(*Operator)) {
        const std::string &Id = File.Index.idOf(*Operator);
        Flowing.Given.push_back({resultValue(Id)});
        for (unsigned I = 0; I < Operator->getNumParams(); ++I)
          Facts.addFlow(through(FlowKind::Widened, Given),
                        parameterValue(Id, I));
      }
  callConstructors(Call, Flowing.all());

  const size_t SitesBefore = Facts.Sites.size();
  Values Result = Library.record(Call, Flowing);
  if (isIndirect(Call, Meaning)) {
    Facts.addFlow(through(FlowKind::Widened, Given), CallbackArguments);
    Site &Indirect = Facts.addWrappable(
        site::IndirectCall(), Call, through(FlowKind::Computed, Flowing.all()));
    Indirect.get<site::IndirectCall>().PassesTensors =
        llvm::any_of(Arguments, [&](const Expr *Argument) {
          return File.Types.holdsTensors(Argument->getType());
        });
    return {{Indirect.value()}};
  }
  const bool HasSite = llvm::any_of(
      llvm::drop_begin(Facts.Sites, SitesBefore),
      [](const Site &Added) { return !Added.is<site::Operand>(); });
  if (!HasSite && mayDifferByInstantiation(Call))
    Facts.addWrappable(site::TemplateCall(), Call, {});
  return Result;
}

void Scanner::recordEffects(const CallExpr &Call, const CallValues &Flowing) {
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
    flowInto(Flowing.Object, through(FlowKind::Widened, Flowing.Given));
  }
}

void Scanner::callConstructors(const CallExpr &Call, const Values &Inputs) {
  const CXXRecordDecl *Built = classBuiltBy(Call);
  if (!Built || !Built->hasDefinition() || !File.Index.isProject(*Built))
    return;
  for (const CXXConstructorDecl *Constructor : Built->getDefinition()->ctors())
    if (Constructor->isUsed() && !Constructor->isTrivial() &&
        !Constructor->isCopyOrMoveConstructor()) {
      callProject(*Constructor, Call, {}, {}, Inputs);
      for (const ParmVarDecl *Parameter : Constructor->parameters())
        Facts.addFlow(Inputs, File.Index.valueOf(*Parameter));
    }
}

bool Scanner::isIndirect(const CallExpr &Call, Api Meaning) const {
  const FunctionDecl *Callee = calleeOf(Call);
  return !Callee || Meaning == Api::Functional ||
         (Callee->getOverloadedOperator() == OO_Call && receiverOf(Call) &&
          isOrDerivesFrom(classOf(receiverOf(Call)->getType()),
                          "std::function"));
}

bool Scanner::mayDifferByInstantiation(const CallExpr &Call) const {
  const FunctionDecl *Callee = Call.getDirectCallee();
  return Facts.Declaration && Facts.Declaration->isTemplateInstantiation() &&
         (isa<CXXMemberCallExpr>(Call) ||
          Callee->getOverloadedOperator() == OO_Call) &&
         !isa<CXXConversionDecl>(Callee);
}

Values Scanner::visitConstruction(const CXXConstructExpr &Construction) {
  const ArrayRef<const Expr *> Arguments(Construction.getArgs(),
                                         Construction.getNumArgs());
  const size_t SitesBefore = Facts.Sites.size();
  SmallVector<Values> Passed;
  Values Inputs;
  for (const Expr *Argument : Arguments)
    llvm::append_range(Inputs,
                       Passed.emplace_back(walkUnder(Construction, Argument)));
  Library.record(Construction, Inputs);
  if (const Site *Choice = recordTypeChoice(Construction, Facts))
    Inputs.push_back({Choice->value()});
  if (isOrDerivesFrom(classOf(Construction.getType()), "torch::nn::Functional"))
    for (Site &Inside : llvm::drop_begin(Facts.Sites, SitesBefore))
      if (Inside.is<site::FunctionRef>())
        Inside.Kind = site::FunctionalRef{Inside.get<site::UsesFunction>()};
  const CXXConstructorDecl &Constructor = *Construction.getConstructor();
  if (File.Index.isProject(Constructor) && !Constructor.isTrivial() &&
      !Constructor.isCopyOrMoveConstructor())
    callProject(Constructor, Construction, Arguments, Passed, Inputs);
  return Inputs;
}

} // namespace mezzo
