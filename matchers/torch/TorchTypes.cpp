#include "matchers/torch/TorchTypes.h"

#include "clang/AST/ASTContext.h"
#include "clang/AST/DeclTemplate.h"

using namespace clang;

namespace mezzo {

static bool hasQualifiedName(const NamedDecl &Declaration, StringRef Name) {
  const auto [Scope, Last] = Name.rsplit("::");
  if (!Declaration.getIdentifier() ||
      Declaration.getName() != (Last.empty() ? Scope : Last))
    return false;
  const DeclContext *Parent = Declaration.getDeclContext();
  while (Parent->isInlineNamespace() || Parent->isTransparentContext())
    Parent = Parent->getParent();
  if (Last.empty())
    return Parent->isTranslationUnit();
  const auto *Named = dyn_cast<NamedDecl>(Parent);
  return Named && hasQualifiedName(*Named, Scope);
}

static bool isAnyOf(const CXXRecordDecl &Class, ArrayRef<StringRef> Names) {
  return llvm::any_of(
      Names, [&](StringRef Name) { return hasQualifiedName(Class, Name); });
}

static SmallVector<QualType> typeArgumentsOf(const CXXRecordDecl &Class) {
  SmallVector<QualType> Types;
  if (const auto *Instance = dyn_cast<ClassTemplateSpecializationDecl>(&Class))
    for (const TemplateArgument &Argument :
         Instance->getTemplateArgs().asArray())
      for (const TemplateArgument &Element :
           Argument.getKind() == TemplateArgument::Pack
               ? Argument.pack_elements()
               : ArrayRef(Argument))
        if (Element.getKind() == TemplateArgument::Type)
          Types.push_back(Element.getAsType());
  return Types;
}

const CXXRecordDecl *classOf(QualType Type) {
  if (Type.isNull())
    return nullptr;
  Type = Type.getNonReferenceType();
  while (Type->isPointerType() || Type->isArrayType())
    Type = QualType(Type->getPointeeOrArrayElementType(), 0);
  return Type->getAsCXXRecordDecl();
}

const CXXRecordDecl *classArgumentOf(const CXXRecordDecl *Class,
                                     unsigned Index) {
  const auto *Instance =
      dyn_cast_or_null<ClassTemplateSpecializationDecl>(Class);
  return Instance ? classOf(Instance->getTemplateArgs()[Index].getAsType())
                  : nullptr;
}

bool isOrDerivesFrom(const CXXRecordDecl *Class, StringRef Name) {
  if (!Class)
    return false;
  if (hasQualifiedName(*Class, Name))
    return true;
  return Class->hasDefinition() &&
         llvm::any_of(Class->bases(), [&](const CXXBaseSpecifier &Base) {
           return isOrDerivesFrom(Base.getType()->getAsCXXRecordDecl(), Name);
         });
}

bool isTensor(QualType Type) {
  return !Type.isNull() &&
         isOrDerivesFrom(Type.getNonReferenceType()->getAsCXXRecordDecl(),
                         "at::TensorBase");
}

bool isTensorVector(QualType Type) {
  const CXXRecordDecl *Class = Type.getNonReferenceType()->getAsCXXRecordDecl();
  return Class && hasQualifiedName(*Class, "std::vector") &&
         isTensor(typeArgumentsOf(*Class).front());
}

bool isDtype(QualType Type) {
  if (Type.isNull())
    return false;
  Type = Type.getNonReferenceType();
  if (const auto *Enum = Type->getAs<EnumType>())
    return Enum->getDecl()->getName() == "ScalarType";
  const CXXRecordDecl *Class = Type->getAsCXXRecordDecl();
  if (Class && hasQualifiedName(*Class, "std::optional"))
    return isDtype(typeArgumentsOf(*Class).front());
  return Class && isAnyOf(*Class, {"c10::TensorOptions", "caffe2::TypeMeta"});
}

bool isModule(const CXXRecordDecl *Class) {
  return isOrDerivesFrom(Class, "torch::nn::Module");
}

const CXXRecordDecl *moduleIn(const CXXRecordDecl *Class) {
  if (!Class || isModule(Class))
    return Class;
  if (const auto *Holder = dyn_cast<ClassTemplateSpecializationDecl>(Class)) {
    const TemplateArgument &First = Holder->getTemplateArgs()[0];
    const CXXRecordDecl *Held = First.getKind() == TemplateArgument::Type
                                    ? classOf(First.getAsType())
                                    : nullptr;
    if (isModule(Held))
      return Held;
  }
  return Class->hasDefinition() && Class->getNumBases() == 1
             ? moduleIn(classOf(Class->bases_begin()->getType()))
             : nullptr;
}

bool isOptimizer(const CXXRecordDecl *Class) {
  return isOrDerivesFrom(Class, "torch::optim::Optimizer");
}

unsigned TypeContents::contentsOf(QualType Type) {
  const CXXRecordDecl *Class = classOf(Type);
  if (!Class)
    return 0;
  const CXXRecordDecl *Key = Class->getCanonicalDecl();
  if (const auto Entry = Known.find(Key); Entry != Known.end())
    return Entry->second;
  // In a type that refers to itself, only the outermost answer is complete.
  const bool IsOutermost = Visited.empty();
  if (const auto [Entry, IsNew] =
          Visited.try_emplace(Key, isModule(Class) ? Module : 0U);
      !IsNew)
    return Entry->second;
  const unsigned Contents = contentsOf(*Class);
  (IsOutermost ? Known : Visited)[Key] = Contents;
  if (IsOutermost)
    Visited.clear();
  return Contents;
}

unsigned TypeContents::contentsOf(const CXXRecordDecl &Class) {
  if (isOrDerivesFrom(&Class, "at::TensorBase") ||
      isAnyOf(Class, {"c10::IValue", "torch::nn::AnyValue", "std::any",
                      "std::function"}))
    return Tensors;
  if (isOptimizer(&Class))
    return Optimizer;

  unsigned Contents = 0;
  for (const QualType Argument : typeArgumentsOf(Class))
    Contents |= contentsOf(Argument);
  if (Class.hasDefinition() && !Class.isInStdNamespace()) {
    for (const CXXBaseSpecifier &Base : Class.bases())
      Contents |= contentsOf(Base.getType());
    for (const FieldDecl *Field : Class.getDefinition()->fields())
      Contents |= contentsOf(Field->getType());
    // An interface says nothing of what its implementations hold.
    if (Class.isAbstract())
      Contents |= Tensors;
  }
  if (isModule(&Class) || isOrDerivesFrom(&Class, "torch::nn::ModuleHolder"))
    return Module | (Contents & Optimizer);
  return Contents;
}

bool handlesTensors(const FunctionDecl &Function, TypeContents &Types) {
  const auto Holds = [&](QualType Type) {
    return Types.holdsTensors(Type) || Types.holdsModule(Type) ||
           Types.holdsOptimizer(Type);
  };
  const auto *Method = dyn_cast<CXXMethodDecl>(&Function);
  return (Method && Method->isInstance() && Holds(Method->getThisType())) ||
         llvm::any_of(Function.parameters(), [&](const ParmVarDecl *Parameter) {
           return Holds(Parameter->getType());
         });
}

bool TypeContents::canBeUpcast(QualType Type) {
  if (!holdsTensors(Type))
    return true;
  const CXXRecordDecl *Class = Type->getAsCXXRecordDecl();
  if (!Class)
    return false;
  // The types that <mezzo/upcast.h> looks into.
  if (isAnyOf(*Class,
              {"at::Tensor", "c10::IValue", "torch::nn::ASMoutput",
               "torch::nn::AnyValue", "torch::nn::utils::rnn::PackedSequence"}))
    return true;
  SmallVector<QualType> Elements = typeArgumentsOf(*Class);
  // Only leading arguments are elements. The rest are allocators and the like.
  if (isAnyOf(*Class, {"std::vector", "std::deque", "std::list"}))
    Elements.truncate(1);
  else if (isAnyOf(*Class, {"std::map", "std::unordered_map"}))
    Elements.truncate(2);
  else if (!isAnyOf(*Class, {"std::tuple", "std::pair", "std::optional",
                             "std::variant", "std::array", "torch::OrderedDict",
                             "torch::data::Example"}))
    return false;
  return llvm::all_of(Elements, [&](QualType Element) {
    return canBeUpcast(Element) &&
           !(Element.isConstQualified() && holdsTensors(Element));
  });
}

} // namespace mezzo
