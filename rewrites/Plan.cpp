#include "rewrites/Plan.h"

#include "rewrites/Paths.h"
#include "rewrites/ProgramPlanner.h"
#include "llvm/ADT/StringExtras.h"

#include <deque>

using namespace llvm;

namespace mezzo {
namespace {

bool isEdit(const Decision &Made) { return edits(Made.What); }

bool isWithholding(const Decision &Made) {
  return Made.What == Action::Withhold;
}

struct ProgramPlan {
  explicit ProgramPlan(Program Linked)
      : Whole(std::move(Linked)), Models(Whole) {}

  Program Whole;
  ModelAnalysis Models;
  std::vector<Decision> Decisions;
  bool IsWithheld = false;
};

class Planner {
public:
  Planner(ArrayRef<FileFacts> Files, const PlanRequest &Request)
      : Request(Request), Vetoed(Request.Vetoed) {
    for (Program &Linked : linkPrograms(Files, Request.Sources))
      Programs.emplace_back(std::move(Linked));
    for (const FileFacts &File : Files)
      for (const SourceFile &Source : File.Sources) {
        if (Request.Sources.count(File.MainFile))
          Editable.insert(Source.Path);
        else
          Includer.try_emplace(Source.Path, File.MainFile);
        if (!File.Compiles)
          BrokenIncluder.try_emplace(Source.Path, File.MainFile);
      }
  }

  Plan run() {
    // Vetoes only grow, so this ends.
    do {
      for (ProgramPlan &Each : Programs)
        plan(Each);
    } while (vetoConflicts());

    Plan Result;
    Result.Needs = Needs;
    for (const ProgramPlan &Each : Programs)
      if (Each.Whole.IsRequested)
        addTo(Result, Each);
    removeRepeats(Result.Decisions);
    return Result;
  }

private:
  void plan(ProgramPlan &Each) {
    std::vector<Decision> &Decisions = Each.Decisions;
    Decisions = planProgram(Each.Models, Request.Wanted, Vetoed);
    if (Each.Whole.IsRequested)
      Needs = std::max(Needs, filesNeededBy(Each));
    if (none_of(Decisions, isWithholding))
      withholdIfFilesAreMissing(Decisions);

    Each.IsWithheld = any_of(Decisions, isWithholding);
    if (!Each.IsWithheld)
      return;
    // The reason must be seen, whichever checks are on.
    erase_if(Decisions, [](const Decision &Made) {
      return !isWithholding(Made) && Made.What != Action::Mismatch;
    });
    for (Decision &Made : Decisions)
      if (!Request.Wanted.wants(Made.About))
        Made.About = *Request.Wanted.Topics.begin();
  }

  /// Only a file with `main` is sure to belong to no other program. Another
  /// that uses a source includes its header, if it has one.
  static OtherFiles filesNeededBy(const ProgramPlan &Each) {
    if (!Each.Whole.HasMain || !Each.Whole.IsComplete)
      return OtherFiles::All;
    OtherFiles Needed = OtherFiles::None;
    for (const Decision &Made : make_filter_range(Each.Decisions, isEdit)) {
      const std::string &Edited = Made.Subject->Where.File;
      if (Edited == Each.Whole.Files.front()->MainFile)
        continue;
      if (any_of(Each.Whole.Files, [&](const FileFacts *File) {
            return File->MainFile == Edited &&
                   count_if(File->Sources,
                            std::mem_fn(&SourceFile::DeclaresFunctions)) == 1;
          }))
        return OtherFiles::All;
      Needed = OtherFiles::SharingHeaders;
    }
    return Needed;
  }

  void withholdIfFilesAreMissing(std::vector<Decision> &Decisions) const {
    std::set<std::string> Missing;
    const Decision *Anchor = nullptr;
    for (const Decision &Made : make_filter_range(Decisions, isEdit)) {
      const std::string &File = Made.Subject->Where.File;
      if (!Editable.count(File))
        Missing.insert(displayPath(Includer.at(File)));
      if (!Anchor || (!Editable.count(Anchor->Subject->Where.File) &&
                      Editable.count(File)))
        Anchor = &Made;
    }
    if (!Missing.empty())
      Decisions.push_back({Anchor->About, Action::Withhold, Anchor->Subject,
                           "its conversion also has edits in files that were "
                           "not named; run again with " +
                               join(Missing, " ")});
  }

  /// Why `Other`, which shares this text, cannot live with the edit, or empty.
  static std::string objectionOf(const ProgramPlan &Other,
                                 const Decision &Edit) {
    const Span &Where = Edit.Subject->Where;
    if (Other.Models.Calls.sitesAt(Where).empty())
      return "";
    const std::string Name = displayPath(Other.Whole.Files.front()->MainFile);
    if (Other.IsWithheld)
      return "the program in " + Name + " runs it too, and " +
             (Other.Whole.IsRequested
                  ? "stays in fp32"
                  : "would be left half converted; run again with that file");
    const bool Declines = any_of(Other.Decisions, [&](const Decision &Made) {
      return (Made.What == Action::Decline || Made.What == Action::Descend) &&
             Made.Subject->Where == Where;
    });
    // A template may mean something else in the other program.
    const bool MustAgree = needsAgreement(Edit.What);
    const bool Agrees = any_of(Other.Decisions, [&](const Decision &Made) {
      return Made.What == Edit.What && Made.Subject->Where == Where;
    });
    return Declines || (MustAgree && !Agrees)
               ? "the program in " + Name + " needs it as it is"
               : "";
  }

  bool vetoConflicts() {
    const size_t Before = Vetoed.size();
    for (const ProgramPlan &Each : Programs)
      for (const Decision &Edit : make_filter_range(Each.Decisions, isEdit)) {
        const std::pair Key(Edit.About, Edit.Subject->Where);
        if (const auto Broken = BrokenIncluder.find(Key.second.File);
            Broken != BrokenIncluder.end())
          Vetoed.try_emplace(Key, displayPath(Broken->second) +
                                      " includes this file too, and does not "
                                      "compile");
        for (const ProgramPlan &Other : Programs)
          if (&Other != &Each)
            if (std::string Reason = objectionOf(Other, Edit); !Reason.empty())
              Vetoed.try_emplace(Key, std::move(Reason));
      }
    return Vetoed.size() > Before;
  }

  static void addTo(Plan &Result, const ProgramPlan &Each) {
    append_range(Result.Decisions, Each.Decisions);
    Result.SawMain &= Each.Whole.HasMain;
    Result.HasRegions |= any_of(
        Each.Decisions, [](const Decision &Made) { return lowers(Made.What); });
    for (const Site *Found : Each.Models.Calls.sites()) {
      Result.HasRegions |= Found->Kind == SiteKind::Region;
      Result.IsPartlyConverted |=
          Found->IsConverted || Found->Kind == SiteKind::Region;
    }
  }

  /// Instantiations, and programs that share a file, decide the same things.
  static void removeRepeats(std::vector<Decision> &Decisions) {
    const auto Key = [](const Decision &Made) {
      return std::tie(Made.Subject->Where, Made.What);
    };
    stable_sort(Decisions, [&](const Decision &Left, const Decision &Right) {
      return Key(Left) < Key(Right);
    });
    Decisions.erase(unique(Decisions,
                           [&](const Decision &Left, const Decision &Right) {
                             return Key(Left) == Key(Right);
                           }),
                    Decisions.end());
  }

  const PlanRequest &Request;
  Vetoes Vetoed;
  std::deque<ProgramPlan> Programs;
  std::set<std::string> Editable;
  /// For a file, a source that includes it and was not named.
  std::map<std::string, std::string> Includer, BrokenIncluder;
  OtherFiles Needs = OtherFiles::None;
};

} // namespace

Plan makePlan(ArrayRef<FileFacts> Files, const PlanRequest &Request) {
  return Planner(Files, Request).run();
}

} // namespace mezzo
