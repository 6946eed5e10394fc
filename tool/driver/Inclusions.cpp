#include "tool/driver/Inclusions.h"

#include "matchers/torch/SourceIndex.h"
#include "tool/driver/RealPaths.h"

using namespace clang;

namespace mezzo {
namespace {

class InclusionRecorder : public PPCallbacks {
public:
  InclusionRecorder(Preprocessor &Directives, Inclusions &Into)
      : Directives(Directives),
        Index(Directives.getSourceManager(), Directives.getLangOpts()),
        Into(Into) {}

  void InclusionDirective(SourceLocation Hash, const Token &, StringRef Name,
                          bool, CharSourceRange, OptionalFileEntryRef File,
                          StringRef, StringRef, const Module *, bool,
                          SrcMgr::CharacteristicKind) override {
    const auto [Includer, Offset] = Index.Sources.getDecomposedLoc(Hash);
    if (!File || (Includer != Directives.getPredefinesFileID() &&
                  !Index.isProject(Hash)))
      return;
    SmallString<256> Path(File->getName());
    Directives.getFileManager().makeAbsolutePath(Path);
    Into.push_back({Index.pathOf(Includer), Offset, Name.str(),
                    realPathOf(Path), inRealFolder(Path)});
  }

private:
  Preprocessor &Directives;
  SourceIndex Index;
  Inclusions &Into;
};

} // namespace

void recordInclusions(Preprocessor &Directives, Inclusions &Into) {
  Directives.addPPCallbacks(
      std::make_unique<InclusionRecorder>(Directives, Into));
}

} // namespace mezzo
