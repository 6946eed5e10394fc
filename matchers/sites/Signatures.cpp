#include "matchers/sites/Recorders.h"

#include "matchers/torch/Expressions.h"
#include "clang/AST/ASTLambda.h"
#include "clang/AST/Attr.h"

using namespace clang;

namespace mezzo {

static FunctionRole roleOf(const FunctionDecl &Definition, TorchApi &Torch) {
  if (Definition.isMain())
    return FunctionRole::Main;
  const auto *Method = dyn_cast<CXXMethodDecl>(&Definition);
  if (!Method || isa<CXXDestructorDecl>(Method))
    return FunctionRole::Plain;
  if (isa<CXXConstructorDecl>(Method) ||
      (isNamedAnyOf(Method, {"reset"}) &&
       Method->size_overridden_methods() > 0))
    return isModule(Method->getParent()) ? FunctionRole::ModuleSetup
                                         : FunctionRole::Plain;
  if (Torch.of(Method) == Api::Step)
    return FunctionRole::OptimizerStep;
  if (isOrDerivesFrom(Method->getParent(), "torch::autograd::Function"))
    return FunctionRole::AutogradFunction;
  return isModule(Method->getParent()) ? FunctionRole::ModuleMethod
                                       : FunctionRole::Plain;
}

/// Reads `mezzo: fp32` or `mezzo::fp32`. A reason may follow.
static Annotation parseAnnotation(StringRef Text) {
  Text = Text.ltrim("/* \t");
  if (!Text.consume_front("mezzo:"))
    return Annotation::None;
  const StringRef Word = Text.ltrim(": \t").take_while(llvm::isAlnum);
  if (Word == "autocast")
    return Annotation::Autocast;
  return Word == "fp32" ? Annotation::Fp32 : Annotation::None;
}

/// Looks through the comment lines directly above a declaration.
static Annotation annotationAbove(SourceLocation Start,
                                  const SourceManager &Sources) {
  if (Start.isInvalid())
    return Annotation::None;
  const auto [File, Offset] = Sources.getDecomposedExpansionLoc(Start);
  StringRef Above = Sources.getBufferData(File).take_front(Offset);
  for (size_t End = Above.rfind('\n'); End != StringRef::npos;
       End = Above.rfind('\n')) {
    Above = Above.take_front(End);
    const StringRef Line = Above.substr(Above.rfind('\n') + 1).trim();
    if (!Line.starts_with("//") && !Line.starts_with("/*"))
      break;
    if (const Annotation Found = parseAnnotation(Line);
        Found != Annotation::None)
      return Found;
  }
  return Annotation::None;
}

static Annotation annotationOf(const FunctionDecl &Definition,
                               const SourceManager &Sources) {
  for (const auto *Attribute : Definition.specific_attrs<AnnotateAttr>())
    if (const Annotation Found = parseAnnotation(Attribute->getAnnotation());
        Found != Annotation::None)
      return Found;
  const FunctionDecl *Written = Definition.getTemplateInstantiationPattern();
  for (const FunctionDecl *Each :
       (Written ? Written : &Definition)->redecls()) {
    const FunctionTemplateDecl *Template = Each->getDescribedFunctionTemplate();
    const Annotation Found = annotationAbove(
        Template ? Template->getBeginLoc() : Each->getBeginLoc(), Sources);
    if (Found != Annotation::None && !Each->isImplicit())
      return Found;
  }
  return Annotation::None;
}

/// Lets a call of any method that `Method` overrides reach the scanned one.
static void linkOverridden(const CXXMethodDecl &Method, FunctionFacts &Facts) {
  const std::string &Id = Facts.Result.Id;
  for (const CXXMethodDecl *Base : Method.overridden_methods()) {
    const std::string &BaseId = Facts.File.Index.idOf(*Base);
    Facts.Result.Overrides.push_back(BaseId);
    Facts.addFlow({{resultValue(Id)}}, resultValue(BaseId));
    Facts.addFlow({{outputValue(Id)}}, outputValue(BaseId));
    for (unsigned I = 0; I < Method.getNumParams(); ++I)
      Facts.addFlow({{parameterValue(BaseId, I)}}, parameterValue(Id, I));
    linkOverridden(*Base, Facts);
  }
}

static Site &addAtStart(site::Kind Kind, const NamedDecl &Named,
                        std::string Name, FunctionFacts &Facts) {
  Site &Added = Facts.add(std::move(Kind), Named.getLocation());
  Added.get<site::InSignature>().Name = std::move(Name);
  const auto Insertion =
      insertionAtStartOf(*Facts.Declaration, Facts.File.Index);
  if (Insertion && Named.getLocation().isFileID())
    Added.get<site::InSignature>().Insertion = *Insertion;
  else
    Added.Obstacle = "its function's body has no place for a statement";
  return Added;
}

/// Flows do not show what a container or a callback is given, so each tensor
/// parameter gets a site where it can be upcast.
static void addArgument(const ParmVarDecl &Parameter, FunctionFacts &Facts) {
  if (!Parameter.getIdentifier())
    return;
  Site &Added = addAtStart(site::Argument(), Parameter,
                           Parameter.getNameAsString(), Facts);
  const QualType Type = Parameter.getType();
  const QualType Result = Facts.Declaration->getReturnType();
  if (isWritable(Type) || Result->isReferenceType() ||
      Result->isPointerType() ||
      !Facts.File.Types.canBeUpcast(Type.getNonReferenceType()))
    Added.Obstacle = "a copy cannot take its place";
  Facts.addFlow({{Added.value()}}, Facts.File.Index.valueOf(Parameter));
}

void describeSignature(const FunctionDecl &Definition, FunctionFacts &Facts) {
  UnitContext &File = Facts.File;
  Function &Result = Facts.Result;
  Result.Id = File.Index.idOf(Definition);
  Result.Role = roleOf(Definition, File.Torch);
  Result.IsLambda = isLambdaCallOperator(&Definition);
  Result.Annotated = annotationOf(Definition, File.Index.Sources);
  const auto *Method = dyn_cast<CXXMethodDecl>(&Definition);
  Result.MayBeRoot =
      File.Index.Sources.isInMainFile(Definition.getLocation()) ||
      Result.Role == FunctionRole::AutogradFunction ||
      (Method && !Result.IsLambda &&
       (Method->isVirtual() || !Method->getIdentifier()));
  for (const ParmVarDecl *Parameter : Definition.parameters())
    if (File.Types.holdsTensors(Parameter->getType())) {
      Result.TakesTensors = true;
      addArgument(*Parameter, Facts);
    }
  if (Result.Annotated == Annotation::Fp32)
    addAtStart(site::Fp32Function(), Definition,
               Definition.getQualifiedNameAsString(), Facts);
  if (Method)
    linkOverridden(*Method, Facts);
}

} // namespace mezzo
