#include "matchers/sites/Recorders.h"

#include "matchers/torch/Expressions.h"

using namespace clang;

namespace mezzo {

static bool isPathType(QualType Type) {
  const CXXRecordDecl *Class = Type.getNonReferenceType()->getAsCXXRecordDecl();
  const clang::Type *Element = Type->getPointeeOrArrayElementType();
  return isOrDerivesFrom(Class, "std::basic_string") ||
         isOrDerivesFrom(Class, "std::filesystem::path") ||
         (Element != Type.getTypePtr() && Element->isCharType());
}

static bool isInFilesystem(const FunctionDecl &Callee) {
  return !isa<CXXMethodDecl>(Callee) &&
         StringRef(Callee.getQualifiedNameAsString())
             .starts_with("std::filesystem::");
}

static bool isOnceCall(const Stmt &Node) {
  const auto *Call = dyn_cast<CallExpr>(&Node);
  return Call && Call->getDirectCallee() &&
         StringRef(Call->getDirectCallee()->getQualifiedNameAsString())
             .starts_with("mezzo::once::");
}

static void addPath(FileEffect Effect, StringRef Function, const Expr &Path,
                    FunctionFacts &Facts) {
  const Expr *Written = Path.IgnoreUnlessSpelledInSource();
  if (!isPathType(Written->getType()) || containsNode(&Path, isOnceCall))
    return;
  Site &Added = Facts.add(site::FileUse{Effect, Function.str(), true},
                          Written->getSourceRange());
  if (!Facts.File.Index.spelledSpan(Written->getSourceRange()))
    Added.Obstacle = InMacroBody;
}

static void addFunction(FileEffect Effect, std::string Function,
                        const CallExpr &Call, FunctionFacts &Facts) {
  const SourceRange Name = asWritten(Call.getCallee())->getSourceRange();
  Site &Added = Facts.add(site::FileUse{Effect, std::move(Function)}, Name);
  if (!Facts.File.Index.spelledSpan(Name))
    Added.Obstacle = InMacroBody;
  else if (llvm::any_of(Call.arguments(), [&](const Expr *Argument) {
             return Facts.File.Index.textOf(Argument->getSourceRange())
                 .starts_with("{");
           }))
    Added.Obstacle = "an argument is a braced list";
}

/// For a file stream that is given a path, and perhaps a mode.
static void recordOpening(const CXXRecordDecl *Stream,
                          ArrayRef<const Expr *> Arguments,
                          FunctionFacts &Facts) {
  if (Arguments.empty())
    return;
  if (isOrDerivesFrom(Stream, "std::basic_ifstream"))
    return addPath(FileEffect::Reads, "input", *Arguments[0], Facts);
  if (isOrDerivesFrom(Stream, "std::basic_ofstream"))
    return addPath(FileEffect::Writes, "output", *Arguments[0], Facts);
  if (!isOrDerivesFrom(Stream, "std::basic_fstream"))
    return;
  // A mode that is not spelled out may both read and write.
  bool Reads = Arguments.size() < 2 || Arguments[1]->isDefaultArgument();
  bool Writes = Reads;
  if (!Reads)
    containsNode(Arguments[1], [&](const Stmt &Node) {
      const auto *Name = dyn_cast<DeclRefExpr>(&Node);
      const ValueDecl *Flag = Name ? Name->getDecl() : nullptr;
      if (isa<MemberExpr>(Node) ||
          (Flag && !isNamedAnyOf(Flag, {"ate", "binary"}) &&
           !Flag->getDeclName().getCXXOverloadedOperator())) {
        Reads |= !isNamedAnyOf(Flag, {"app", "out", "trunc"});
        Writes |= !isNamedAnyOf(Flag, {"in"});
      }
      return false;
    });
  addPath(Writes ? FileEffect::Writes : FileEffect::Reads,
          Writes ? (Reads ? "update" : "output") : "input", *Arguments[0],
          Facts);
}

static void recordCFunction(const FunctionDecl &Callee, const CallExpr &Call,
                            FunctionFacts &Facts) {
  const auto Add = [&](FileEffect Effect) {
    addFunction(Effect, "c::" + Callee.getNameAsString(), Call, Facts);
  };
  if (isNamedAnyOf(&Callee,
                   {"link", "remove", "rename", "rmdir", "symlink", "unlink"}))
    return Add(FileEffect::Changes);
  if (isNamedAnyOf(&Callee, {"mkdir"}))
    return Add(FileEffect::MakesFolder);
  if (!isNamedAnyOf(&Callee, {"fopen", "open"}) || Call.getNumArgs() < 2)
    return;
  const auto *Mode = dyn_cast<StringLiteral>(asWritten(Call.getArg(1)));
  const auto Flags =
      Call.getArg(1)->getType()->isIntegerType()
          ? Call.getArg(1)->getIntegerConstantExpr(Callee.getASTContext())
          : std::nullopt;
  constexpr int64_t AccessMode = 3;
  const bool OnlyReads =
      Mode ? Mode->getBytes().find_first_of("wa+") == StringRef::npos
           : Flags && (Flags->getExtValue() & AccessMode) == 0;
  Add(OnlyReads ? FileEffect::Reads : FileEffect::Writes);
}

void recordFileUse(const CallExpr &Call, FunctionFacts &Facts) {
  const FunctionDecl *Callee = Call.getDirectCallee();
  const ArrayRef<const Expr *> Arguments = argumentsOf(Call);
  if (!Callee || !Callee->getIdentifier() || Arguments.empty())
    return;
  const std::string Name = Callee->getQualifiedNameAsString();
  const Expr *Receiver = receiverOf(Call);
  const bool NamesFile =
      Arguments.size() > 1 &&
      isPathType(Arguments[1]->IgnoreUnlessSpelledInSource()->getType()) &&
      !Arguments.back()->getType()->isIntegerType();

  if (isOnceCall(Call)) {
    if (isNamedAnyOf(Callee, {"output", "update"}))
      Facts.add(site::FileUse{FileEffect::Writes, ""}, Call.getSourceRange());
  } else if (Callee->isExternC()) {
    recordCFunction(*Callee, Call, Facts);
  } else if (isInFilesystem(*Callee)) {
    if (isNamedAnyOf(Callee, {"copy", "copy_file", "copy_symlink",
                              "create_directory_symlink", "create_hard_link",
                              "create_symlink", "remove", "remove_all",
                              "rename", "resize_file"}))
      addFunction(FileEffect::Changes, Callee->getNameAsString(), Call, Facts);
    else if (isNamedAnyOf(Callee, {"create_directories", "create_directory"}))
      addFunction(FileEffect::MakesFolder, Callee->getNameAsString(), Call,
                  Facts);
    else if (isNamedAnyOf(Callee, {"exists", "file_size", "is_regular_file"}))
      addPath(FileEffect::Reads, "input", *Arguments[0], Facts);
  } else if (Receiver && isNamedAnyOf(Callee, {"open"})) {
    recordOpening(classOf(Receiver->getType()), Arguments, Facts);
  } else if (isNamedAnyOf(Callee, {"make_shared", "make_unique"})) {
    recordOpening(classBuiltBy(Call), Arguments, Facts);
  } else if (Name == "torch::jit::Module::save") {
    addPath(FileEffect::Writes, "output", *Arguments[0], Facts);
  } else if (Name == "torch::jit::load") {
    addPath(FileEffect::Reads, "input", *Arguments[0], Facts);
  } else if (NamesFile && (Name == "torch::load" || Name == "mezzo::load")) {
    addPath(FileEffect::Reads, "input", *Arguments[1], Facts);
  } else if (NamesFile && (Name == "torch::save" || Name == "mezzo::save")) {
    Facts.add(
        site::FileUse{FileEffect::Saves, Name == "torch::save" ? "save" : ""},
        Call.getSourceRange());
  } else if (Facts.File.Torch.of(Callee) == Api::ArchiveSaveTo &&
             isPathType(Arguments[0]->getType())) {
    Facts.add(site::FileUse{FileEffect::Saves, "save"}, Call.getSourceRange());
  }
}

void recordFileUse(const CXXConstructExpr &Construction, FunctionFacts &Facts) {
  if (const CXXRecordDecl *Built = Construction.getConstructor()->getParent();
      Built->isInStdNamespace())
    recordOpening(Built, {Construction.getArgs(), Construction.getNumArgs()},
                  Facts);
}

} // namespace mezzo
