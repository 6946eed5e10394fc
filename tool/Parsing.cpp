#include "tool/Parsing.h"

#include "clang-tidy/ClangTidyDiagnosticConsumer.h"
#include "matchers/SourceIndex.h"
#include "clang/Frontend/CompilerInstance.h"
#include "clang/Frontend/FrontendAction.h"
#include "clang/Frontend/TextDiagnosticPrinter.h"
#include "clang/Lex/PreprocessorOptions.h"
#include "clang/Tooling/Tooling.h"

using namespace clang;

namespace mezzo {
namespace {

using Contents = std::map<std::string, std::string>;

class ProjectConsumer : public ASTConsumer {
public:
  ProjectConsumer(CompilerInstance &Compiler, Checks *Enabled)
      : Index(Compiler.getSourceManager(), Compiler.getLangOpts()) {
    if (!Enabled)
      return;
    for (const auto &Check : Enabled->enabled()) {
      Check->registerMatchers(&Finder);
      Check->registerPPCallbacks(Compiler.getSourceManager(),
                                 &Compiler.getPreprocessor(), nullptr);
    }
  }

  // A library template may be all that instantiates some project code.
  bool shouldSkipFunctionBody(Decl *Function) override {
    return !Function->isTemplated() && !Index.isProject(*Function) &&
           !(Function->getAsFunction() &&
             Function->getAsFunction()->isTemplateInstantiation());
  }

  void HandleTranslationUnit(ASTContext &Context) override {
    std::vector<Decl *> Scope;
    for (Decl *Declared : Context.getTranslationUnitDecl()->noload_decls())
      if (Index.isProject(*Declared))
        Scope.push_back(Declared);
    Context.setTraversalScope(Scope);
    Finder.matchAST(Context);
  }

private:
  SourceIndex Index;
  ast_matchers::MatchFinder Finder;
};

class ProjectAction : public ASTFrontendAction {
public:
  ProjectAction(tidy::ClangTidyContext &Context, Checks *Enabled)
      : Context(Context), Enabled(Enabled) {}

  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance &Compiler,
                                                 StringRef) override {
    Context.setSourceManager(&Compiler.getSourceManager());
    Context.setASTContext(&Compiler.getASTContext());
    if (const auto Folder =
            Compiler.getVirtualFileSystem().getCurrentWorkingDirectory())
      Context.setCurrentBuildDirectory(*Folder);
    return std::make_unique<ProjectConsumer>(Compiler, Enabled);
  }

private:
  tidy::ClangTidyContext &Context;
  Checks *Enabled;
};

class ActionFactory : public tooling::FrontendActionFactory {
public:
  ActionFactory(tidy::ClangTidyContext &Context, Checks *Enabled,
                const Contents &Replaced)
      : Context(Context), Enabled(Enabled), Replaced(Replaced) {}

  std::unique_ptr<FrontendAction> create() override {
    return std::make_unique<ProjectAction>(Context, Enabled);
  }

  bool runInvocation(std::shared_ptr<CompilerInvocation> Invocation,
                     FileManager *Files,
                     std::shared_ptr<PCHContainerOperations> Containers,
                     DiagnosticConsumer *Errors) override {
    Invocation->getFrontendOpts().SkipFunctionBodies = true;
    // This is what makes Clang count the errors aloud.
    Invocation->getDiagnosticOpts().ShowCarets = false;
    for (const auto &[Path, Text] : Replaced)
      Invocation->getPreprocessorOpts().addRemappedFile(
          Path, llvm::MemoryBuffer::getMemBuffer(Text, Path).release());
    // Clang judges a parse by the consumer's count, which outlives one file.
    Errors->clear();
    return FrontendActionFactory::runInvocation(std::move(Invocation), Files,
                                                std::move(Containers), Errors);
  }

private:
  tidy::ClangTidyContext &Context;
  Checks *Enabled;
  const Contents &Replaced;
};

} // namespace

bool SourceParser::parse(const std::string &Source, Checks *Enabled,
                         const Contents &Replaced, DiagnosticConsumer &Errors) {
  tooling::ClangTool Tool(Commands, {Source},
                          std::make_shared<PCHContainerOperations>(),
                          llvm::vfs::createPhysicalFileSystem());
  Tool.setDiagnosticConsumer(&Errors);
  Tool.setPrintErrorMessage(false);
  ActionFactory Factory(Context, Enabled, Replaced);
  return Tool.run(&Factory) == 0;
}

std::vector<FileFacts> SourceParser::collectFacts(const std::string &Source,
                                                  Checks &Enabled,
                                                  DiagnosticConsumer &Errors) {
  const bool Compiles = parse(Source, &Enabled, {}, Errors);
  std::vector<FileFacts> Facts = Enabled.takeFacts();
  if (Facts.empty())
    Facts.emplace_back().MainFile = Source;
  for (FileFacts &Each : Facts)
    Each.Compiles &= Compiles;
  return Facts;
}

std::string SourceParser::errorsWith(const std::string &Source,
                                     const Contents &Replaced) {
  std::string Text;
  llvm::raw_string_ostream Stream(Text);
  DiagnosticOptions Options;
  TextDiagnosticPrinter Errors(Stream, Options);
  return parse(Source, nullptr, Replaced, Errors) ? "" : Text + "\n";
}

} // namespace mezzo
