#include "rewrites/plan/Plan.h"

#include "rewrites/plan/Planners.h"
#include "rewrites/plan/SharedCode.h"
#include "rewrites/program/Paths.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace llvm;

namespace mezzo {
namespace {

bool keepsProgramInFp32(const Decision &Made) {
  return Made.What == Action::ProgramStaysFp32;
}

/// An edit outside the file with `main` may affect other programs, so their
/// sources must be parsed too. They can be found by the headers that they
/// share, unless the edited source has no header.
OtherFiles filesNeededBy(const ProgramPlan &Each) {
  if (!Each.Whole.HasMain || !Each.Whole.IsComplete)
    return OtherFiles::All;
  StringSet<> Edited;
  for (const Decision &Made : Each.edits())
    Edited.insert(Made.Subject->Where.File);
  Edited.erase(Each.Whole.Files.front()->MainFile);
  for (const FileFacts *File : Each.Whole.Files)
    if (Edited.contains(File->MainFile) &&
        count_if(File->Sources, std::mem_fn(&SourceFile::DeclaresFunctions)) ==
            1)
      return OtherFiles::All;
  return Edited.empty() ? OtherFiles::None : OtherFiles::SharingHeaders;
}

/// Instantiations, and programs that share a file, decide the same things.
void removeRepeats(std::vector<Decision> &Decisions) {
  const auto Key = [](const Decision &Made) {
    // One site may need several cautions.
    const StringRef Caution =
        Made.What == Action::Caution ? StringRef(Made.Reason) : "";
    return std::make_tuple(std::cref(Made.Subject->Where), Made.What, Caution);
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

class TreePlanner {
public:
  TreePlanner(ArrayRef<FileFacts> Files, const PlanRequest &Request)
      : Request(Request), IsWhole(Request.Extent == PlanScope::WholePrograms) {
    for (Program &Linked :
         linkPrograms(Files, Request.Sources,
                      IsWhole ? Orphans::All : Orphans::Requested)) {
      ProgramPlan &Each = Programs.emplace_back(std::move(Linked));
      if (Each.Whole.HasMain)
        Reached.insert_range(Each.Whole.Files);
      Each.IsEligible = IsWhole || Each.Whole.IsRequested;
      if (policyOf(Each.Whole).isEnabled(CheckId::DtypeMismatch))
        Each.Mismatches = findMismatches(Each.Models);
    }
    Groups.grow(Programs.size());
    for (const FileFacts &File : Files)
      index(File);
  }

  Plan run() {
    // Plan again after each new veto. None is ever removed, so this ends.
    for (size_t Known = -1; Known != Vetoed.size();) {
      Known = Vetoed.size();
      for (ProgramPlan &Each : Programs)
        plan(Each);
      for (const ProgramPlan &Each : Programs)
        vetoForbiddenEdits(Each);
      reconcile(Programs, Vetoed, Groups);
    }

    DenseSet<unsigned> RequestedGroups;
    for (unsigned I = 0; I < Programs.size(); ++I)
      if (Programs[I].Whole.IsRequested)
        RequestedGroups.insert(Groups.findLeader(I));
    Plan Result;
    Result.SawMain = !Reached.empty();
    for (unsigned I = 0; I < Programs.size(); ++I)
      if (Programs[I].IsEligible &&
          RequestedGroups.contains(Groups.findLeader(I)))
        addTo(Result, Programs[I]);
    removeRepeats(Result.Decisions);
    return Result;
  }

private:
  void index(const FileFacts &File) {
    const bool IsNamed = Request.Sources.count(File.MainFile) > 0;
    if (!File.Compiles && (IsNamed || IsWhole) && BrokenSource.empty() &&
        !Request.Unreadable.count(File.MainFile))
      BrokenSource = File.MainFile;
    for (const SourceFile &Source : File.Sources) {
      if (IsNamed)
        InNamedSources.insert(Source.Path);
      else
        Includer.try_emplace(Source.Path, File.MainFile);
      if (!File.Compiles)
        BrokenIncluder.try_emplace(Source.Path, File.MainFile);
    }
  }

  Policy policyOf(const Program &Whole) const {
    const auto WantedBy = [&](const FileFacts *File) -> const Policy & {
      const auto Own = Request.WantedBy.find(File->MainFile);
      return Own == Request.WantedBy.end() ? Request.Wanted : Own->second;
    };
    Policy Joint = WantedBy(Whole.Files.front());
    Joint.ImpliesDataParallel = true;
    for (const FileFacts *File : Whole.Files) {
      const Policy &Its = WantedBy(File);
      Joint.Enabled.insert(Its.Enabled.begin(), Its.Enabled.end());
      if (Its.isEnabled(CheckId::DataParallel))
        Joint.ImpliesDataParallel &= Its.ImpliesDataParallel;
    }
    return Joint;
  }

  void plan(ProgramPlan &Each) {
    const Policy Wanted = policyOf(Each.Whole);
    Each.StaysFp32 = Wanted.Enabled.empty();
    if (Each.StaysFp32)
      return;
    std::vector<Decision> &Decisions = Each.Decisions;
    Decisions = planProgram(Each.Models, Wanted, Each.Mismatches, Vetoed);
    if (Wanted.Preferred == Style::Casts &&
        any_of(Decisions, keepsProgramInFp32))
      fallBackToRegions(Each, Wanted);
    Each.Needs = std::max(Each.Needs, filesNeededBy(Each));
    if (none_of(Decisions, keepsProgramInFp32))
      requireWholeConversion(Each);

    Each.StaysFp32 = any_of(Decisions, keepsProgramInFp32);
    if (!Each.StaysFp32)
      return;
    // The reason must be seen, whichever checks are on.
    erase_if(Decisions, [](const Decision &Made) {
      return !keepsProgramInFp32(Made) && Made.What != Action::Mismatch;
    });
    for (Decision &Made : Decisions)
      if (!Wanted.isEnabled(Made.Check))
        Made.Check = *Wanted.Enabled.begin();
  }

  /// Regions leave the weights in fp32, so they can do without more edits.
  void fallBackToRegions(ProgramPlan &Each, Policy Wanted) const {
    if (!Wanted.isEnabled(CheckId::AutocastForward))
      return;
    Wanted.Preferred = Style::Autocast;
    std::vector<Decision> WithRegions =
        planProgram(Each.Models, Wanted, Each.Mismatches, Vetoed);
    if (any_of(WithRegions, keepsProgramInFp32))
      return;
    for (const Decision &Cause :
         make_filter_range(Each.Decisions, keepsProgramInFp32))
      WithRegions.push_back(
          {CheckId::AutocastForward, Action::Caution, Cause.Subject,
           "the program gets regions and keeps fp32 weights: " + Cause.Reason});
    Each.Decisions = std::move(WithRegions);
  }

  void requireWholeConversion(ProgramPlan &Each) const {
    const auto Edits = Each.edits();
    const auto KeepInFp32 = [&](const Decision &At, std::string Reason) {
      Decision Refusal{At.Check, Action::ProgramStaysFp32, At.Subject,
                       std::move(Reason)};
      Each.Decisions.push_back(std::move(Refusal));
    };
    if (Edits.empty())
      return;
    // A planner keeps a vetoed edit if it knows no way to do without it.
    for (const Decision &Made : Edits)
      if (const auto Veto = Vetoed.find({Made.Check, Made.Subject->Where});
          Veto != Vetoed.end())
        return KeepInFp32(Made, "it needs an edit here, but " + Veto->second);

    const auto InSight = find_if(Edits, [&](const Decision &Made) {
      return InNamedSources.contains(Made.Subject->Where.File);
    });
    if (std::string Reason = missingPartOf(Each); !Reason.empty())
      KeepInFp32(InSight == Edits.end() ? *Edits.begin() : *InSight,
                 std::move(Reason));
  }

  /// What keeps the program's edits from being all that it needs, or empty.
  std::string missingPartOf(const ProgramPlan &Each) const {
    const Program &Whole = Each.Whole;
    if (!BrokenSource.empty() && !(Whole.HasMain && Whole.IsComplete))
      return displayPath(BrokenSource) +
             " does not compile, and may be part of it";
    if (Request.Extent == PlanScope::OneUnit && !Whole.HasMain &&
        !(Each.Models.Calls.has<site::Backward>() &&
          Each.Models.Calls.has<site::Step>()))
      return "its main and its training loop are in other files, which are "
             "not in sight; run mezzo-tidy -p on all of its sources";
    const std::set<std::string> Missing = unnamedSourcesOf(Each);
    if (IsWhole || Missing.empty())
      return "";
    return "its conversion also has edits in files that were not named; run "
           "again with " +
           join(to_vector(map_range(Missing, displayPath)), " ");
  }

  std::set<std::string> unnamedSourcesOf(const ProgramPlan &Each) const {
    std::set<std::string> Unnamed;
    for (const Decision &Made : Each.edits()) {
      const std::string &File = Made.Subject->Where.File;
      if (InNamedSources.contains(File))
        continue;
      // No source is seen to include a header that is precompiled.
      const auto Known = Includer.find(File);
      Unnamed.insert(Known == Includer.end() ? File : Known->second);
    }
    return Unnamed;
  }

  void vetoForbiddenEdits(const ProgramPlan &Each) {
    for (const Decision &Edit : Each.edits()) {
      const Span &Where = Edit.Subject->Where;
      std::string Reason;
      if (const auto Broken = BrokenIncluder.find(Where.File);
          Broken != BrokenIncluder.end())
        Reason =
            displayPath(Broken->second) + " includes this file too, and " +
            (Request.Unreadable.count(Broken->second) ? "Clang cannot read it"
                                                      : "does not compile");
      else if (Each.IsEligible && Request.ReasonAgainst)
        Reason = Request.ReasonAgainst(Edit);
      if (!Reason.empty())
        Vetoed.try_emplace({Edit.Check, Where}, std::move(Reason));
    }
  }

  void addTo(Plan &Result, const ProgramPlan &Each) const {
    append_range(Result.Decisions, Each.Decisions);
    Result.Needs = std::max(Result.Needs, Each.Needs);
    Result.Unnamed.merge(unnamedSourcesOf(Each));
    if (!Each.Whole.HasMain && !Each.edits().empty())
      for (const FileFacts *File : Each.Whole.Files)
        if (!Reached.contains(File))
          Result.Unreached.insert(File->MainFile);
    for (const Site *Found : Each.Models.Calls.sites()) {
      Result.IsLowered |=
          Found->is<site::Region>() ||
          (Found->is<site::ModelCast>() && Found->isConverted());
      Result.IsPartlyConverted |=
          Found->isConverted() || Found->is<site::Region>();
    }
  }

  const PlanRequest &Request;
  const bool IsWhole;
  Vetoes Vetoed;
  std::deque<ProgramPlan> Programs;
  /// Programs that convert together or not at all, by index.
  IntEqClasses Groups;
  /// The files of the programs that have a `main`.
  DenseSet<const FileFacts *> Reached;
  StringSet<> InNamedSources;
  /// For a file, a source that includes it: one that was not named, and one
  /// that does not compile.
  StringMap<std::string> Includer, BrokenIncluder;
  /// One that was meant to be converted, and has no facts.
  std::string BrokenSource;
};

} // namespace

Plan makePlan(ArrayRef<FileFacts> Files, const PlanRequest &Request) {
  return TreePlanner(Files, Request).run();
}

} // namespace mezzo
