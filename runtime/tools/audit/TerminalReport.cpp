#include "Findings.h"
#include "Outputs.h"
#include "ProfileTables.h"
#include "Text.h"

#include <iomanip>

namespace mezzo::audit {

static std::string aligned(const std::vector<std::vector<std::string>> &Rows,
                           size_t WordColumns) {
  std::vector<size_t> Widths(Rows[0].size());
  for (const auto &Row : Rows)
    for (size_t I = 0; I < Row.size(); ++I)
      Widths[I] = std::max(Widths[I], Row[I].size());
  std::ostringstream Table;
  for (const auto &Row : Rows) {
    for (size_t I = 0; I < Row.size(); ++I)
      Table << (I == 0 ? "" : "  ")
            << (I < WordColumns ? std::left : std::right)
            << std::setw(static_cast<int>(Widths[I])) << Row[I];
    Table << '\n';
  }
  return Table.str();
}

static std::string findingsOf(const TypeReport &Tested) {
  std::string Text;
  for (const Finding &Each : Tested.Findings) {
    Text += text(Each.Region.empty() ? "" : Each.Region + ": ", Tested.Type,
                 ' ', Each.severity(), ": ", Each.Text, '\n');
    if (!Each.Cure.empty())
      Text += text("  ", Each.Cure, '\n');
  }
  const std::vector<const Op *> Worst = opsThatLoseMost(Tested.Ops, 3);
  if (!Worst.empty())
    Text += Tested.Type + " adds most error in:\n";
  for (const Op *Each : Worst) {
    const bool IsForward = errorAddedBy(*Each) ==
                           shareOf(Each->Forward, &record::Values::added_error);
    Text += text(std::setw(8), percent(errorAddedBy(*Each)), "  ",
                 IsForward ? "" : "the gradient of ", Each->name(),
                 Each->region().empty() ? "" : ", " + Each->region(),
                 IsForward && errorAddedBy(*Each) > LargeAddedError &&
                         Each->Forward.reach <= LargeReach
                     ? " (little of it reaches a product)"
                     : "",
                 '\n');
  }
  return Text;
}

static std::string profileSummary(const Report &Audit) {
  constexpr size_t MostRows = 4;
  const std::vector<const Profile *> Profiles = profilesOf(Audit);
  std::vector<std::vector<std::string>> Table{
      {"time, and tensors at the peak"}};
  for (const Profile *Each : Profiles)
    Table[0].insert(Table[0].end(), {Each->Type + " time", "memory"});
  const auto Add = [&](const std::vector<CostRow> &Rows) {
    for (const CostRow &Row : Rows) {
      auto &Cells = Table.emplace_back(1, Row.Name);
      for (const Cost &Each : Row.Costs)
        Cells.insert(Cells.end(),
                     {duration(Each.seconds()), byteCount(Each.bytes())});
    }
  };
  Add(phaseRows(Profiles));
  for (const auto &Rows : {layerRows(Profiles), lineRows(Profiles)}) {
    Table.emplace_back();
    Add(largestOf(Rows, MostRows));
  }
  std::string Text = Profiles.empty() ? "" : aligned(Table, 1);
  for (const std::string &Note : notesOnProfiles(Audit))
    Text += Note + '\n';
  return Text.empty() ? "" : '\n' + Text;
}

std::string terminalReport(const Report &Audit) {
  const Run &Fp32 = Audit.Reference.Real;
  std::string Text = text(
      '\n', counted(Fp32.Steps.size(), "step"), " on ", Fp32.Setup.device,
      Fp32.Ending == Run::End::ByItself ? " (the program makes no more)" : "",
      '\n', aligned(summaryOf(Audit), 2));
  for (const TypeReport &Each : Audit.Types)
    if (Each.Long)
      Text += text("The losses of ", Each.Type, " were compared over ",
                   counted(Each.Long->Steps.size(), "step"),
                   Each.Long->Ending == Run::End::ByItself
                       ? ", to the program's end"
                       : "",
                   ".\n");
  Text += profileSummary(Audit);
  for (const TypeReport &Each : Audit.Types)
    Text += '\n' + findingsOf(Each);
  return printable(text(Text, '\n', Audit.advice().second, '\n'));
}

} // namespace mezzo::audit
