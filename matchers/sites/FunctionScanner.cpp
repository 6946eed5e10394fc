#include "matchers/sites/FunctionScanner.h"

#include "matchers/sites/Recorders.h"
#include "matchers/sites/Scanner.h"
#include "matchers/terms/TermBuilder.h"
#include "matchers/torch/Expressions.h"
#include "matchers/torch/TensorOps.h"

using namespace clang;

namespace mezzo {

Values Scanner::walk(const Stmt *Node) {
  if (!Node || isa<UnaryExprOrTypeTraitExpr, CXXNoexceptExpr>(Node))
    return {};
  Values Found = Facts.gather(visit(*Node));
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

void Scanner::initialise(const VarDecl &Variable) {
  // A lambda in a local runs where the local is used.
  if (const auto *Lambda =
          dyn_cast_or_null<LambdaExpr>(asWritten(Variable.getInit()));
      Lambda && Variable.isLocalVarDecl() &&
      classOf(Variable.getType()) == Lambda->getLambdaClass()) {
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

Function Scanner::finish(ArrayRef<const Stmt *> Code,
                         SmallVectorImpl<const FunctionDecl *> &Discovered) {
  Library.finish(Code);
  llvm::append_range(Discovered, Facts.Discovered);
  return Facts.finish();
}

Values Scanner::walkUnder(const Stmt &Parent, const Stmt *Child) {
  const AncestorScope Down(Facts, Parent);
  return walk(Child);
}

Values Scanner::walkChildren(const Stmt &Node) {
  Values All;
  for (const Stmt *Child : Node.children())
    llvm::append_range(All, walkUnder(Node, Child));
  return All;
}

Values Scanner::visit(const Stmt &Node) {
  if (const auto *Call = dyn_cast<CallExpr>(&Node))
    return visitCall(*Call);
  if (const auto *Construction = dyn_cast<CXXConstructExpr>(&Node))
    return visitConstruction(*Construction);
  if (const auto *Name = dyn_cast<DeclRefExpr>(&Node))
    return visitName(*Name);
  if (const auto *Member = dyn_cast<MemberExpr>(&Node))
    return visitMember(*Member);
  if (const auto *List = dyn_cast<InitListExpr>(&Node))
    return visitAggregate(*List, List->inits());
  if (const auto *List = dyn_cast<CXXParenListInitExpr>(&Node))
    return visitAggregate(*List, List->getInitExprs());
  if (const auto *Lambda = dyn_cast<LambdaExpr>(&Node)) {
    walkCaptures(*Lambda);
    mentionCallable(*Lambda);
  } else if (const auto *Declarations = dyn_cast<DeclStmt>(&Node)) {
    const AncestorScope Down(Facts, Node);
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

/// A method reads a field by its name alone, so the field gets its value too.
Values Scanner::visitAggregate(const Expr &List, ArrayRef<const Expr *> Parts) {
  Values All = walkChildren(List);
  const CXXRecordDecl *Class = List.getType()->getAsCXXRecordDecl();
  if (Class && File.Index.isProject(*Class) &&
      Parts.size() >= Class->getNumBases())
    for (const auto [Field, Part] :
         llvm::zip(Class->fields(), Parts.drop_front(Class->getNumBases())))
      Facts.addFlow(Facts.Walked.lookup(Part), File.Index.valueOf(*Field));
  return All;
}

void Scanner::walkCaptures(const LambdaExpr &Lambda) {
  const AncestorScope Down(Facts, Lambda);
  Locals.capture(Lambda);
  for (const LambdaCapture &Capture : Lambda.captures())
    if (Lambda.isInitCapture(&Capture))
      initialise(*cast<VarDecl>(Capture.getCapturedVar()));
  llvm::append_range(Facts.Discovered,
                     callOperatorsOf(Lambda.getLambdaClass()));
}

void Scanner::mention(const FunctionDecl &Mentioned, const Expr &Where) {
  if (File.Index.isProject(Mentioned)) {
    Facts.add(site::FunctionRef{{File.Index.idOf(Mentioned)}},
              Where.getSourceRange());
    Facts.Discovered.push_back(&Mentioned);
  }
}

void Scanner::mentionCallable(const Expr &Callable) {
  // The compiler's own copy constructor hands its source to no one.
  const auto *Copier = dyn_cast_or_null<CXXConstructorDecl>(Facts.Declaration);
  if (&Callable == Called ||
      (Copier && Copier->isImplicit() && Copier->isCopyOrMoveConstructor()))
    return;
  for (const FunctionDecl *Operator :
       callOperatorsOf(classOf(Callable.getType())))
    mention(*Operator, Callable);
}

Values Scanner::visitName(const DeclRefExpr &Name) {
  if (const auto *Named = dyn_cast<FunctionDecl>(Name.getDecl())) {
    const Api Meaning = File.Torch.of(Named);
    if (Meaning == Api::Backward)
      Facts.add(site::Blocker{"the program calls 'backward' through a pointer; "
                              "call it directly"},
                Name.getSourceRange());
    if (Meaning == Api::Step)
      Facts.add(site::HiddenStep(), Name.getSourceRange()).Obstacle =
          "it is called through a pointer";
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

Values Scanner::visitMember(const MemberExpr &Member) {
  const auto *Field = dyn_cast<FieldDecl>(Member.getMemberDecl());
  Values Found = walkChildren(Member);
  if (!Field || !File.Types.carriesDtype(Field->getType()))
    return Found;
  if (isModule(dyn_cast<CXXRecordDecl>(Field->getParent())))
    Facts.Result.ReadsModuleTensors |= !isDtype(Field->getType());
  Found.push_back(
      {isLayerWeight(*Field)
           ? Facts.add(site::Weights(), Member.getSourceRange()).value()
           : File.Index.valueOf(*Field)});
  return Found;
}

Function scanFunction(const FunctionDecl &Definition, UnitContext &File,
                      SmallVectorImpl<const FunctionDecl *> &Discovered) {
  Scanner Walker(File, &Definition);
  describeSignature(Definition, Walker.Facts);
  Walker.Facts.Result.Body = termOf(Definition, File);
  SmallVector<const Stmt *> Code{Definition.getBody()};
  if (const auto *Constructor = dyn_cast<CXXConstructorDecl>(&Definition))
    for (const CXXCtorInitializer *Initialiser : Constructor->inits()) {
      Code.push_back(Initialiser->getInit());
      const Values Initial = Walker.walk(Initialiser->getInit());
      if (const FieldDecl *Field = Initialiser->getAnyMember())
        Walker.Facts.addFlow(Initial, File.Index.valueOf(*Field));
    }
  Walker.walk(Definition.getBody());
  recordFigures(Definition, Walker.Facts);
  return Walker.finish(Code, Discovered);
}

Function scanGlobal(const VarDecl &Global, UnitContext &File,
                    SmallVectorImpl<const FunctionDecl *> &Discovered) {
  Scanner Walker(File, nullptr);
  Walker.Facts.Result.Id = "initialiser of " + File.Index.valueOf(Global);
  Walker.Facts.Result.Body = termOf(Global, File);
  Walker.initialise(Global);
  recordFigures(Global, Walker.Facts);
  return Walker.finish(Global.getInit(), Discovered);
}

} // namespace mezzo
