#include "rewrites/checks/Filters.h"

using namespace clang;

namespace mezzo {

StringRef clauseFor(Exclusion Cause) {
  switch (Cause) {
  case Exclusion::None:
    return "";
  case Exclusion::DisabledCheck:
    return "its check is off for this file";
  case Exclusion::NoLint:
    return "NOLINT excludes it";
  case Exclusion::HeaderFilter:
    return "the header filter excludes it";
  case Exclusion::LineFilter:
    return "the line filter excludes it";
  }
  llvm_unreachable("every cause has a clause");
}

static std::optional<llvm::Regex>
compileFilter(const std::optional<std::string> &Pattern) {
  if (!Pattern || Pattern->empty())
    return std::nullopt;
  return llvm::Regex(*Pattern);
}

Filters::Rules::Rules(const tidy::ClangTidyOptions &Options)
    : Checks(Options.Checks.value_or("")),
      Errors(Options.WarningsAsErrors.value_or("")),
      Headers(compileFilter(Options.HeaderFilterRegex)),
      ExcludedHeaders(compileFilter(Options.ExcludeHeaderFilterRegex)) {}

bool Filters::Rules::admitsHeader(StringRef Path) const {
  return Headers && Headers->match(Path) &&
         !(ExcludedHeaders && ExcludedHeaders->match(Path));
}

void Filters::add(const FileFacts &Source,
                  const tidy::ClangTidyOptions &Options, bool IsNamed) {
  const Rules &Own =
      Distinct.try_emplace(tidy::configurationAsText(Options), Options)
          .first->second;
  ByFile[Source.MainFile].IsSource = true;
  for (const SourceFile &Included : Source.Sources) {
    FileRules &File = ByFile[Included.Path];
    (IsNamed ? File.Named : File.Unnamed).insert(&Own);
  }
}

ArrayRef<const Filters::Rules *> Filters::rulesFor(StringRef Path) {
  const FileRules &File = ByFile[Path];
  return (File.Named.empty() ? File.Unnamed : File.Named).getArrayRef();
}

Exclusion Filters::exclusionOf(StringRef Check, const Span &Where) {
  auto Enabling = llvm::to_vector(rulesFor(Where.File));
  llvm::erase_if(Enabling, [&](const Rules *Each) {
    return !Each->Checks.contains(Check);
  });
  if (Enabling.empty())
    return Exclusion::DisabledCheck;
  if (hasNoLint(Check, Where))
    return Exclusion::NoLint;
  if (!ByFile[Where.File].IsSource &&
      llvm::none_of(Enabling, [&](const Rules *Each) {
        return Each->admitsHeader(Where.File);
      }))
    return Exclusion::HeaderFilter;
  return passesLineFilter(Where) ? Exclusion::None : Exclusion::LineFilter;
}

bool Filters::isPromotedToError(StringRef Check, const Span &Where) {
  return llvm::any_of(rulesFor(Where.File), [&](const Rules *Each) {
    return Each->Errors.contains(Check);
  });
}

bool Filters::hasNoLint(StringRef Check, const Span &Where) {
  const DiagnosticStorage NoArguments{};
  const clang::Diagnostic Probe(&Texts.sources().getDiagnostics(),
                                Texts.locationOf(Where.File, Where.Begin),
                                /*DiagID=*/0, NoArguments, "");
  return NoLint.shouldSuppress(DiagnosticsEngine::Warning, Probe, Check,
                               NoLintErrors, /*AllowIO=*/true,
                               /*EnableNoLintBlocks=*/true);
}

bool Filters::passesLineFilter(const Span &Where) {
  for (const tidy::FileFilter &Filter : Global.LineFilter) {
    if (!StringRef(Where.File).ends_with(Filter.Name))
      continue;
    const unsigned Line = Texts.lineOf(Where);
    return Filter.LineRanges.empty() ||
           llvm::any_of(Filter.LineRanges, [&](const auto &Range) {
             return Range.first <= Line && Line <= Range.second;
           });
  }
  return Global.LineFilter.empty();
}

} // namespace mezzo
