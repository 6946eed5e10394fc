#include "rewrites/plan/SharedCode.h"

#include "rewrites/program/Paths.h"

using namespace llvm;

namespace mezzo {
namespace {

/// One edit, however many programs want it.
struct SharedEdit {
  const Decision *Made;
  unsigned FirstAuthor;
  bool HasOtherAuthors = false;
};

using ActionsByPlace = std::map<Span, SmallVector<Action, 2>>;

/// Why `Other`, which runs this text, cannot live with the edit, or empty.
std::string objectionOf(const ProgramPlan &Other, ArrayRef<Action> ItsActions,
                        const Decision &Edit) {
  const auto Because = [&](StringRef Clause) {
    return "the program in " +
           displayPath(Other.Whole.Files.front()->MainFile) + Clause.str();
  };
  if (Other.StaysFp32)
    return Because(Other.IsEligible ? " runs it too, and stays in fp32"
                                    : " runs it too, and would be left half "
                                      "converted; run again with that file");
  const bool Declines =
      is_contained(ItsActions, Action::CallStaysFp32) ||
      is_contained(ItsActions, Action::StaysFp32BetweenLayers);
  // A template may mean something else in the other program.
  const bool Differs =
      needsAgreement(Edit.What) && !is_contained(ItsActions, Edit.What);
  return Declines || Differs ? Because(" needs it as it is") : "";
}

} // namespace

void reconcile(const std::deque<ProgramPlan> &Programs, Vetoes &Vetoed,
               IntEqClasses &Groups) {
  std::map<Span, std::map<Action, SharedEdit>> EditsAt;
  StringMap<unsigned> FirstAuthorIn;
  for (unsigned I = 0; I < Programs.size(); ++I)
    for (const Decision &Made : Programs[I].edits()) {
      const Span &Where = Made.Subject->Where;
      SharedEdit &Shared = EditsAt[Where]
                               .try_emplace(Made.What, SharedEdit{&Made, I})
                               .first->second;
      Shared.HasOtherAuthors |= Shared.FirstAuthor != I;
      Groups.join(I, FirstAuthorIn.try_emplace(Where.File, I).first->second);
    }

  for (unsigned I = 0; I < Programs.size(); ++I) {
    ActionsByPlace Own;
    for (const Decision &Made : Programs[I].Decisions)
      Own[Made.Subject->Where].push_back(Made.What);
    for (const Site *Run : Programs[I].Models.Calls.sites()) {
      const auto Here = EditsAt.find(Run->Where);
      if (Here == EditsAt.end())
        continue;
      for (const SharedEdit &Shared : make_second_range(Here->second)) {
        if (Shared.FirstAuthor == I && !Shared.HasOtherAuthors)
          continue;
        Groups.join(I, Shared.FirstAuthor);
        if (std::string Reason =
                objectionOf(Programs[I], Own[Run->Where], *Shared.Made);
            !Reason.empty())
          Vetoed.try_emplace({Shared.Made->Check, Run->Where},
                             std::move(Reason));
      }
    }
  }
}

} // namespace mezzo
