#include "matchers/torch/SourceIndex.h"

#include "matchers/torch/TorchTypes.h"
#include "clang/AST/ASTLambda.h"
#include "clang/AST/Attr.h"
#include "clang/Index/USRGeneration.h"
#include "clang/Lex/Lexer.h"
#include "llvm/Support/FileSystem.h"

using namespace clang;

namespace mezzo {

static bool isLibraryPath(StringRef Path) {
  constexpr StringRef Folders[] = {"/include/torch/csrc/",
                                   "/include/torch/headeronly/",
                                   "/include/torch/custom_class",
                                   "/include/torch/library.h",
                                   "/include/ATen/",
                                   "/include/c10/",
                                   "/include/caffe2/",
                                   "/include/mezzo/"};
  return llvm::any_of(Folders,
                      [&](StringRef Folder) { return Path.contains(Folder); });
}

bool SourceIndex::isProject(SourceLocation Location) {
  if (Location.isInvalid())
    return false;
  Location = Sources.getExpansionLoc(Location);
  const FileID File = Sources.getFileID(Location);
  const auto [Entry, IsNew] = ProjectFiles.try_emplace(File);
  if (IsNew)
    Entry->second = File == Sources.getMainFileID() ||
                    (!Sources.isInSystemHeader(Location) &&
                     !pathOf(File).empty() && !isLibraryPath(pathOf(File)));
  return Entry->second;
}

bool SourceIndex::isLibrary(FileEntryRef Header,
                            SrcMgr::CharacteristicKind Kind) const {
  return SrcMgr::isSystem(Kind) || isLibraryPath(realPathOf(Header));
}

bool SourceIndex::isForeign(const Decl &Declaration) {
  StringRef Outermost;
  for (const DeclContext *Scope = Declaration.getDeclContext(); Scope;
       Scope = Scope->getParent())
    if (const auto *Namespace = dyn_cast<NamespaceDecl>(Scope))
      Outermost = Namespace->getName();
  return !llvm::is_contained(
             {"__gnu_cxx", "at", "c10", "caffe2", "mezzo", "std", "torch"},
             Outermost) &&
         Declaration.getLocation().isValid() && !isProject(Declaration) &&
         !isLibraryPath(
             pathOf(Sources.getDecomposedExpansionLoc(Declaration.getLocation())
                        .first));
}

bool SourceIndex::needsBodyOf(const Decl &Function) {
  const FunctionDecl *Declared = Function.getAsFunction();
  // Code for the GPU has no tensors, and may use what only nvcc knows.
  if (Declared && !Declared->hasAttr<CUDAHostAttr>() &&
      (Declared->hasAttr<CUDAGlobalAttr>() ||
       Declared->hasAttr<CUDADeviceAttr>()))
    return false;
  if (Function.isTemplated() || isProject(Function))
    return true;
  // Classes may still be incomplete, so what they hold is not remembered.
  TypeContents Types;
  return Declared &&
         (Declared->isTemplateInstantiation() ||
          (isForeign(*Declared) && handlesTensors(*Declared, Types)));
}

std::string SourceIndex::realPathOf(FileEntryRef File) const {
  SmallString<256> Path(File.getName()), Real;
  Sources.getFileManager().makeAbsolutePath(Path);
  return (llvm::sys::fs::real_path(Path, Real) ? Path : Real).str().str();
}

const std::string &SourceIndex::pathOf(FileID File) {
  const auto [Entry, IsNew] = Paths.try_emplace(File);
  if (const OptionalFileEntryRef Ref = Sources.getFileEntryRefForID(File);
      IsNew && Ref)
    Entry->second = realPathOf(*Ref);
  return Entry->second;
}

Span SourceIndex::toSpan(CharSourceRange Characters) {
  const auto [File, Begin] = Sources.getDecomposedLoc(Characters.getBegin());
  return {pathOf(File), Begin,
          std::max(Begin, Sources.getFileOffset(Characters.getEnd()))};
}

std::optional<Span> SourceIndex::spelledSpan(SourceRange Tokens) {
  const CharSourceRange Characters = Lexer::makeFileCharRange(
      CharSourceRange::getTokenRange(Tokens), Sources, Language);
  if (Characters.isInvalid())
    return std::nullopt;
  return toSpan(Characters);
}

Span SourceIndex::spanOf(SourceRange Tokens) {
  if (Tokens.isInvalid())
    return {};
  if (std::optional<Span> Spelled = spelledSpan(Tokens))
    return *Spelled;
  return toSpan(Lexer::getAsCharRange(Sources.getExpansionRange(Tokens),
                                      Sources, Language));
}

StringRef SourceIndex::textOf(SourceRange Tokens) const {
  return Lexer::getSourceText(CharSourceRange::getTokenRange(Tokens), Sources,
                              Language);
}

std::string SourceIndex::placeOf(const Decl &Declaration) {
  const auto [File, Offset] =
      Sources.getDecomposedExpansionLoc(Declaration.getLocation());
  return pathOf(File) + ":" + std::to_string(Offset);
}

const std::string &SourceIndex::idOf(const FunctionDecl &Function) {
  const FunctionDecl &First = *Function.getCanonicalDecl();
  const auto [Entry, IsNew] = FunctionIds.try_emplace(&First);
  if (IsNew) {
    SmallString<128> Usr;
    // A USR tells static functions apart only by their file's base name, and
    // the lambdas of an inline function not at all.
    if (index::generateUSRForDecl(&First, Usr) ||
        !First.isExternallyVisible() || isLambdaCallOperator(&First))
      Usr += " in " + placeOf(First);
    Entry->second = Usr.str();
  }
  return Entry->second;
}

std::string SourceIndex::valueOf(const ValueDecl &Declaration) {
  if (const auto *Binding = dyn_cast<BindingDecl>(&Declaration))
    return valueOf(*Binding->getDecomposedDecl());
  if (const auto *Parameter = dyn_cast<ParmVarDecl>(&Declaration))
    if (const auto *Owner = dyn_cast<FunctionDecl>(Parameter->getDeclContext()))
      return parameterValue(idOf(*Owner), Parameter->getFunctionScopeIndex());
  if (const auto *Variable = dyn_cast<VarDecl>(&Declaration);
      Variable && Variable->hasExternalFormalLinkage())
    return Variable->getQualifiedNameAsString();
  return Declaration.getNameAsString() + " in " + placeOf(Declaration);
}

} // namespace mezzo
