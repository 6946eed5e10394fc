#include "tool/driver/Parsing.h"

#include "matchers/FactCollector.h"
#include "matchers/torch/SourceIndex.h"
#include "rewrites/edits/PortableEdits.h"
#include "tool/driver/LoadedChecks.h"
#include "tool/driver/RealPaths.h"
#include "clang/Frontend/CompilerInstance.h"
#include "clang/Frontend/FrontendAction.h"
#include "clang/Frontend/TextDiagnosticPrinter.h"
#include "clang/Tooling/Tooling.h"

using namespace clang;

namespace mezzo {
namespace {

class SkippingConsumer : public ASTConsumer {
public:
  explicit SkippingConsumer(CompilerInstance &Compiler)
      : Index(Compiler.getSourceManager(), Compiler.getLangOpts()) {}

  bool shouldSkipFunctionBody(Decl *Function) override {
    return !Index.needsBodyOf(*Function);
  }

private:
  SourceIndex Index;
};

class CheckingConsumer : public SkippingConsumer {
public:
  CheckingConsumer(CompilerInstance &Compiler, tidy::ClangTidyContext &Context,
                   ParsedSource &Parsed)
      : SkippingConsumer(Compiler), Parsed(Parsed) {
    Context.setSourceManager(&Compiler.getSourceManager());
    Context.setASTContext(&Compiler.getASTContext());
    if (const auto Folder =
            Compiler.getVirtualFileSystem().getCurrentWorkingDirectory())
      Context.setCurrentBuildDirectory(*Folder);
    Preprocessor &Directives = Compiler.getPreprocessor();
    Collector.watch(Directives);
    recordInclusions(Directives, Included);
    Loaded.start(Context, Directives);
  }

  void HandleTranslationUnit(ASTContext &Context) override {
    Parsed.Facts.push_back(Collector.collect(Context));
    Parsed.Included.push_back(std::move(Included));
    Loaded.finish(Context);
  }

private:
  FactCollector Collector;
  ParsedSource &Parsed;
  Inclusions Included;
  LoadedRun Loaded;
};

using ConsumerMaker =
    llvm::function_ref<std::unique_ptr<ASTConsumer>(CompilerInstance &)>;

class ConsumerAction : public ASTFrontendAction {
public:
  ConsumerAction(ConsumerMaker Make, unsigned Counter)
      : Make(Make), Counter(Counter) {}

  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance &Compiler,
                                                 StringRef) override {
    Compiler.getPreprocessor().setCounterValue(Counter);
    return Make(Compiler);
  }

private:
  ConsumerMaker Make;
  unsigned Counter;
};

class ActionFactory : public tooling::FrontendActionFactory {
public:
  ActionFactory(ConsumerMaker Make, HeaderCache *Cache)
      : Make(Make), Cache(Cache) {}

  bool UsedCache = false;

  std::unique_ptr<FrontendAction> create() override {
    return std::make_unique<ConsumerAction>(Make, Counter);
  }

  bool runInvocation(std::shared_ptr<CompilerInvocation> Invocation,
                     FileManager *Files,
                     std::shared_ptr<PCHContainerOperations> Containers,
                     DiagnosticConsumer *Errors) override {
    Invocation->getFrontendOpts().SkipFunctionBodies = true;
    // This is what makes Clang count the errors aloud.
    Invocation->getDiagnosticOpts().ShowCarets = false;
    // Clang judges a parse by the consumer's count, which outlives one command.
    Errors->clear();
    const std::optional<LoadedPch> Cached =
        Cache ? Cache->precompileFor(*Invocation,
                                     Files->getVirtualFileSystemPtr())
              : std::nullopt;
    UsedCache |= Cached.has_value();
    Counter = Cached ? Cached->Counter : 0;
    IntrusiveRefCntPtr<FileManager> WithHeaders;
    if (Cached) {
      WithHeaders = new FileManager(Files->getFileSystemOpts(), Cached->Disk);
      Files = WithHeaders.get();
    }
    return FrontendActionFactory::runInvocation(std::move(Invocation), Files,
                                                std::move(Containers), Errors);
  }

private:
  ConsumerMaker Make;
  HeaderCache *Cache;
  unsigned Counter = 0;
};

/// Errors are reported only from a plain parse, so that the cache can neither
/// cause nor reword one.
enum class Outcome { Compiles, Fails, FailsWithCache };

Outcome runClang(const tooling::CompilationDatabase &Commands,
                 const std::string &Source, const Contents &Replaced,
                 HeaderCache *Cache, DiagnosticConsumer &Errors,
                 ConsumerMaker Make) {
  tooling::ClangTool Tool(Commands, {Source},
                          std::make_shared<PCHContainerOperations>(),
                          diskWith(Replaced));
  Tool.setDiagnosticConsumer(&Errors);
  Tool.setPrintErrorMessage(false);
  ActionFactory Factory(Make, Cache);
  if (Tool.run(&Factory) == 0)
    return Outcome::Compiles;
  return Factory.UsedCache ? Outcome::FailsWithCache : Outcome::Fails;
}

void useRealPaths(tooling::DiagnosticMessage &Message, StringRef Folder) {
  const auto RealPathOf = [&](StringRef Path) {
    // A name such as <built-in> is no file's.
    const std::string Real = realPathOf(Path, Folder);
    return Path.empty() || !llvm::sys::fs::exists(Real) ? Path.str() : Real;
  };
  Message.FilePath = RealPathOf(Message.FilePath);
  for (tooling::FileByteRange &Range : Message.Ranges)
    Range.FilePath = RealPathOf(Range.FilePath);
  llvm::StringMap<tooling::Replacements> Fix;
  for (const auto &InFile : Message.Fix) {
    const std::string Path = RealPathOf(InFile.getKey());
    Fix[Path] = toReplacements(Path, toEdits(InFile.getValue()));
  }
  Message.Fix = std::move(Fix);
}

} // namespace

ParsedSource parseSource(const tooling::CompilationDatabase &Commands,
                         const std::string &Source,
                         const tidy::ClangTidyOptions &Options,
                         const tidy::ClangTidyGlobalOptions &Global,
                         HeaderCache *Cache) {
  tidy::ClangTidyContext Context(
      std::make_unique<tidy::DefaultOptionsProvider>(Global, Options));
  tidy::ClangTidyDiagnosticConsumer Consumer(Context);
  DiagnosticOptions EngineOptions;
  DiagnosticsEngine Engine(new DiagnosticIDs, EngineOptions, &Consumer,
                           /*ShouldOwnClient=*/false);
  Context.setDiagnosticsEngine(nullptr, &Engine);
  Context.setCurrentFile(Source);

  ParsedSource Parsed;
  // A plugin's checks may watch every directive.
  if (!loadedChecks().createChecks(&Context).empty())
    Cache = nullptr;
  const Outcome Result = runClang(
      Commands, Source, {}, Cache, Consumer, [&](CompilerInstance &Compiler) {
        return std::make_unique<CheckingConsumer>(Compiler, Context, Parsed);
      });
  if (Result == Outcome::FailsWithCache)
    return parseSource(Commands, Source, Options, Global, nullptr);
  if (Parsed.Facts.empty())
    Parsed.Facts.emplace_back().MainFile = Source;
  Parsed.Included.resize(Parsed.Facts.size());
  for (FileFacts &Each : Parsed.Facts)
    Each.Compiles &= Result == Outcome::Compiles;
  Parsed.Diagnostics = Consumer.take();
  for (tidy::ClangTidyError &Each : Parsed.Diagnostics) {
    useRealPaths(Each.Message, Each.BuildDirectory);
    for (tooling::DiagnosticMessage &Note : Each.Notes)
      useRealPaths(Note, Each.BuildDirectory);
  }
  return Parsed;
}

std::string errorsWith(const tooling::CompilationDatabase &Commands,
                       const std::string &Source, const Contents &Replaced,
                       HeaderCache *Cache) {
  std::string Text;
  llvm::raw_string_ostream Stream(Text);
  DiagnosticOptions Options;
  TextDiagnosticPrinter Errors(Stream, Options);
  const Outcome Result =
      runClang(Commands, Source, Replaced, Cache, Errors,
               [](CompilerInstance &Compiler) {
                 return std::make_unique<SkippingConsumer>(Compiler);
               });
  if (Result == Outcome::FailsWithCache)
    return errorsWith(Commands, Source, Replaced, nullptr);
  return Result == Outcome::Compiles ? "" : Text + "\n";
}

} // namespace mezzo
