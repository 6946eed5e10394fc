#include "Ops.h"

#include "Comparison.h"
#include "Text.h"

namespace mezzo::audit {

double shareOf(const record::Values &Values, double record::Values::*Part) {
  return Values.count > 0 ? Values.*Part / Values.count : 0;
}

std::string Op::name() const {
  std::string Name = Site.op + "()";
  if (Site.ordinal > 1)
    Name += text(" #", Site.ordinal);
  if (!Site.layer.empty())
    Name +=
        text(Site.uses_layer ? " in" : " after", " layer '", Site.layer, "'");
  return Name;
}

std::string Op::region() const {
  return Site.file.empty() ? "" : sourceLine(Site.file, Site.line);
}

double Op::gradientsOverflowed() const {
  const double Count = Backward.count + SkippedBackward.count;
  return Count > 0 ? (Backward.overflowed + SkippedBackward.overflowed) / Count
                   : 0;
}

std::vector<Op> opsOf(const Run &Traced) {
  std::vector<Op> Ops;
  Ops.reserve(Traced.Sites.size());
  for (const record::Site &Site : Traced.Sites)
    Ops.push_back({Site, {}, {}, {}});
  std::vector<std::vector<double>> Reaches(Ops.size());
  // Start after the runtime's last precision decision. Earlier steps have
  // errors that it has since fixed.
  size_t First =
      Traced.Decisions.empty() ? 0 : Traced.Decisions.back().step + 1;
  First = std::min(First, Traced.Steps.size());
  for (size_t I = First; I < Traced.Steps.size(); ++I) {
    const record::Step &Step = Traced.Steps[I];
    for (const record::Values &Values : Step.values) {
      Op &Each = Ops.at(Values.site);
      if (Values.backward) {
        (Step.skipped ? Each.SkippedBackward : Each.Backward).add(Values);
      } else {
        Each.Forward.add(Values);
        Reaches[Values.site].push_back(Values.reach);
      }
    }
  }
  for (size_t I = 0; I < Ops.size(); ++I)
    Ops[I].Forward.reach = Reaches[I].empty() ? 0 : median(Reaches[I]);
  return Ops;
}

double errorAddedBy(const Op &Each) {
  return std::max(shareOf(Each.Forward, &record::Values::added_error),
                  shareOf(Each.Backward, &record::Values::added_error));
}

std::vector<const Op *> opsThatLoseMost(const std::vector<Op> &Ops,
                                        size_t Count) {
  std::vector<const Op *> Worst;
  for (const Op &Each : Ops)
    if (errorAddedBy(Each) > 0)
      Worst.push_back(&Each);
  std::stable_sort(Worst.begin(), Worst.end(), [](const Op *A, const Op *B) {
    return errorAddedBy(*A) > errorAddedBy(*B);
  });
  Worst.resize(std::min(Count, Worst.size()));
  return Worst;
}

} // namespace mezzo::audit
