// Whatever comes from the program must pass through escaped().
#include "Charts.h"
#include "Findings.h"
#include "Outputs.h"
#include "ProfileTables.h"
#include "Text.h"

#include <cmath>

namespace mezzo::audit {

constexpr const char *Head = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>mezzo-audit</title>
<style>
:root { color-scheme: light dark; --line: #8885; --dim: #777 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1150px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.5em; margin-bottom: 0 } h2 { font-size: 1.2em; margin: 1.6em 0 .5em }
code, .text { white-space: pre-wrap } .dim, .legend { color: var(--dim) }
.advice { font-size: 1.2em; font-weight: 600 }
.scrolls { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .2em .6em; text-align: right; border-bottom: 1px solid var(--line); white-space: nowrap }
th:first-child, td:first-child { text-align: left; white-space: normal; min-width: 9em }
details { margin: .5em 0 } details table { font-size: 13px } summary { cursor: pointer }
.safe { color: #2a8c4a } .unclear, .doubt { color: #b97800 } .unsafe, .fault { color: #d33 } .note { color: var(--dim) }
.finding { border-left: 4px solid; padding: .1em .8em; margin: .7em 0 } .finding p { margin: .2em 0; color: CanvasText }
.charts { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 440px), 1fr)); gap: 1em 2em }
figure { margin: 0 } figcaption { font-weight: 600 } svg text { font-size: 12px; fill: var(--dim) }
.legend { margin: 0; font-size: 13px; text-align: center } .legend span { margin: 0 .6em; white-space: nowrap }
.legend i { display: inline-block; width: 1.6em; border-top: 3px solid; margin-right: .3em; vertical-align: middle }
.grid { stroke: var(--line) } .curve { fill: none; stroke: currentColor; stroke-width: 1.6; stroke-linecap: round }
.bars { fill: currentColor } .lost { fill: #d332 } .coarse { fill: #ea02 } .small { width: 136px; vertical-align: middle }
.fp32 { color: #999 } .curve.fp32 { stroke-width: 4.5; opacity: .6 } .again { color: #2a8c4a }
.curve.again, .curve.matched { stroke-dasharray: 2 5 } .legend .again, .legend .matched { border-top-style: dotted }
.matched { color: #a5c } .bf16 { color: #2678d8 } .fp16 { color: #e8710a }
.split { display: inline-flex; width: 70px; height: .8em; margin-left: .5em; background: #8882 }
.split i { background: currentColor } .phases { text-align: left } .phases i { border-top-width: .8em }
.forward { color: #2678d8 } .backward { color: #e8710a } .update { color: #2a8c4a } .other { color: #999 }
</style></head><body>
)";

static std::string cell(const std::string &Text, bool IsAlarming = false) {
  return text(IsAlarming ? "<td class='unsafe'>" : "<td>", escaped(Text),
              "</td>");
}

static std::string table(const std::vector<std::string> &Headings,
                         const std::string &Rows) {
  return text("<div class='scrolls'><table><tr><th>",
              joined(Headings, "</th><th>"), "</th></tr>\n", Rows,
              "</table></div>\n");
}

static std::string folded(const std::string &Summary, const std::string &Body,
                          bool IsOpen = false) {
  return text(IsOpen ? "<details open>" : "<details>", "<summary>",
              escaped(Summary), "</summary>", Body, "</details>\n");
}

static std::string summaryTable(const Report &Audit) {
  const std::vector<std::vector<std::string>> Rows = summaryOf(Audit);
  std::string Body;
  for (size_t I = 1; I < Rows.size(); ++I) {
    Body += text("<tr>", cell(Rows[I][0]), "<td class='", Rows[I][1], "'><b>",
                 Rows[I][1], "</b></td>");
    for (size_t Column = 2; Column < Rows[I].size(); ++Column)
      Body += cell(Rows[I][Column]);
    Body += "</tr>\n";
  }
  return table(Rows[0], Body);
}

static std::string findingBoxes(const TypeReport &Tested) {
  std::string Boxes;
  for (const Finding &Each : Tested.Findings)
    Boxes += text("<div class='finding ", Each.severity(), "'><b>", Tested.Type,
                  ' ', Each.severity(), "</b> <code>", escaped(Each.Region),
                  "</code><p class='text'>", escaped(Each.Text), "</p>",
                  Each.Cure.empty()
                      ? ""
                      : "<p><b>Cure:</b> " + escaped(Each.Cure) + "</p>",
                  "</div>\n");
  return Boxes;
}

static std::string lossChart(const Report &Audit, int Optimizer) {
  std::vector<Series> Lines;
  const auto Add = [&](const std::string &Name, const std::string &Class,
                       const Run &Recorded) {
    Series &Line = Lines.emplace_back(Series{Name, Class, {}});
    for (size_t I = 0; I < Recorded.Steps.size(); ++I)
      if (Recorded.Steps[I].optimizer == Optimizer)
        Line.Points.push_back({I + 1, lossOf(Recorded.Steps[I])});
  };
  Add("fp32", "fp32", Audit.Reference.Real);
  Add("fp32 again", "again", Audit.Noise.Real);
  for (const TypeReport &Each : Audit.Types) {
    Add(Each.Type, Each.Type, Each.Real);
    if (Each.Matched)
      Add("fp32 with " + Each.Type + "'s skips", "matched", *Each.Matched);
  }
  const bool IsOnly = Audit.Noise.Gaps.Losses.size() == 1;
  return lineChart(IsOnly ? "Loss" : text("Loss of optimizer ", Optimizer + 1),
                   Lines, Axis::Linear);
}

static std::string gradientChart(const Report &Audit) {
  std::vector<Series> Lines;
  const auto Add = [&](const std::string &Name, const std::string &Class,
                       const Comparison &Gaps) {
    Series &Line = Lines.emplace_back(Series{Name, Class, {}});
    for (size_t I = 0; I < Gaps.Errors.size(); ++I)
      Line.Points.push_back({I + 1, Gaps.Errors[I]});
  };
  Add("fp32 again", "again", Audit.Noise.Gaps);
  for (const TypeReport &Each : Audit.Types)
    Add(Each.Type, Each.Type, Each.Gaps);
  return lineChart("Relative error of the whole gradient", Lines,
                   Axis::PowersOfTen);
}

static std::string scaleChart(const TypeReport &Tested) {
  Series Line{"fp16; a cross is a skipped step", Tested.Type, {}};
  for (const record::Step &Step : Tested.Real.Steps)
    Line.Points.push_back({Line.Points.size() + 1, Step.scale, Step.skipped});
  return lineChart("Loss scale", {Line}, Axis::PowersOfTwo);
}

static std::string histogramsOf(const TypeReport &Tested) {
  record::Values Activations, Gradients;
  for (const Op &Each : Tested.Ops) {
    if (Each.isLow())
      Activations.add(Each.Forward);
    Gradients.add(Each.Backward);
  }
  return histogram("Activations in the " + Tested.Type + " run", Tested.Type,
                   Activations.exponents) +
         histogram(text("Gradients in the ", Tested.Type, " run",
                        Tested.Type == "fp16" ? ", with the loss scale" : ""),
                   Tested.Type, Gradients.exponents);
}

static std::string parameterTable(const TypeReport &Tested,
                                  const Report &Audit) {
  const std::vector<ParameterComparison> &All = Tested.Gaps.Parameters;
  std::vector<std::pair<double, size_t>> Order;
  Order.reserve(All.size());
  for (size_t I = 0; I < All.size(); ++I)
    Order.emplace_back(
        Audit.isNoise(I) ? 1 : -std::fmax(All[I].early().Error, 0), I);
  std::sort(Order.begin(), Order.end());
  std::string Rows;
  for (const auto &[Rank, I] : Order) {
    const GradientGap Gap = All[I].early();
    Rows += text("<tr>", cell(All[I].Name), cell(figure(Gap.Norm)),
                 cell(ratio(Gap.NormRatio)), cell(figure(Gap.Cosine, 5)),
                 cell(percent(Gap.Error), -Rank > SuspectGradientError),
                 cell(percent(Audit.noiseOf(I)) +
                      (Audit.isNoise(I) ? ", so not judged" : "")),
                 "</tr>\n");
  }
  return folded(text("Gradients of ", counted(All.size(), "parameter"),
                     " in the first steps, worst first"),
                table({"parameter", "norm", "of fp32's", "cosine", "error",
                       "noise in fp32"},
                      Rows));
}

static std::string valueCells(const record::Values &Given, double Overflowed,
                              const std::string &Class) {
  if (Given.count == 0 && Overflowed == 0)
    return "<td colspan='4'></td>";
  const double Added = shareOf(Given, &record::Values::added_error);
  return text("<td>", smallHistogram(Class, Given.exponents), "</td>",
              cell(percent(Overflowed), Overflowed > 0),
              cell(percent(shareOf(Given, &record::Values::flushed))),
              cell(percent(Added), Added > LargeAddedError));
}

static std::string regionTables(const TypeReport &Tested) {
  std::vector<std::string> Regions;
  std::map<std::string, std::pair<size_t, std::string>> RowsOf;
  for (const Op &Each : Tested.Ops) {
    auto &[Count, Rows] = RowsOf[Each.region()];
    if (Count++ == 0)
      Regions.push_back(Each.region());
    Rows +=
        text("<tr>", cell(Each.name()), cell(Each.Forward.type),
             valueCells(Each.Forward,
                        shareOf(Each.Forward, &record::Values::overflowed),
                        Each.isLow() ? Tested.Type : "fp32"),
             valueCells(Each.Backward, Each.gradientsOverflowed(), Tested.Type),
             "</tr>\n");
  }
  std::string Tables;
  for (const std::string &Region : Regions) {
    const auto IsHere = [&](const Finding &Each) {
      return Each.Effect == Verdict::Unsafe && !Each.OpName.empty() &&
             Each.Region == Region;
    };
    Tables += folded(
        text(counted(RowsOf[Region].first, "op"),
             Region.empty() ? " outside regions"
                            : " in the region at " + Region),
        table({"op", "dtype", "results", "overflow", "to zero", "adds error",
               "16-bit gradients", "overflow", "to zero", "adds error"},
              RowsOf[Region].second),
        std::any_of(Tested.Findings.begin(), Tested.Findings.end(), IsHere));
  }
  return Tables;
}

/// A figure, and a bar that has a part for each phase.
template <class Amounts>
static std::string splitCell(const std::string &Figure, const Amounts &Parts,
                             double Largest) {
  std::string Bar;
  for (size_t I = 0; I < Parts.size(); ++I)
    if (Parts[I] > 0)
      Bar += text("<i class='", PhaseNames[I], "' style='width:",
                  figure(100 * static_cast<double>(Parts[I]) / Largest),
                  "%'></i>");
  return text("<td>", Figure, "<span class='split'>", Bar, "</span></td>");
}

/// Each column of times has its own scale, since an emulated type would flatten
/// the others.
static std::string costTable(const std::string &Heading,
                             const std::vector<const Profile *> &Profiles,
                             const std::vector<CostRow> &Rows) {
  std::vector<double> Longest(Profiles.size());
  double Largest = 0;
  for (const CostRow &Row : Rows)
    for (size_t I = 0; I < Profiles.size(); ++I) {
      Longest[I] = std::max(Longest[I], Row.Costs[I].seconds());
      Largest = std::max(Largest, static_cast<double>(Row.Costs[I].bytes()));
    }
  std::vector<std::string> Headings{Heading};
  for (const char *Measure : {" time", " memory"})
    for (const Profile *Each : Profiles)
      Headings.push_back(Each->Type + Measure);
  std::string Body;
  for (const CostRow &Row : Rows) {
    Body += "<tr>" + cell(Row.Name);
    for (size_t I = 0; I < Profiles.size(); ++I)
      Body += splitCell(duration(Row.Costs[I].seconds()), Row.Costs[I].Seconds,
                        Longest[I]);
    for (const Cost &Each : Row.Costs)
      Body += splitCell(byteCount(Each.bytes()), Each.Bytes, Largest);
    Body += "</tr>\n";
  }
  return table(Headings, Body);
}

static std::string profileSection(const Report &Audit) {
  const std::vector<const Profile *> Profiles = profilesOf(Audit);
  std::string Body;
  for (const std::string &Note : notesOnProfiles(Audit))
    Body += text("<p class='text doubt'>", escaped(Note), "</p>\n");
  const auto Fold = [&](const std::string &Noun,
                        const std::vector<CostRow> &Rows, bool IsOpen) {
    constexpr size_t MostOpenRows = 40;
    return folded(text("By ", Noun, " (", counted(Rows.size(), "row"), ")"),
                  costTable(Noun, Profiles, Rows),
                  IsOpen && Rows.size() <= MostOpenRows);
  };
  std::string Legend;
  for (const char *Phase : PhaseNames)
    Legend += text("<span><i class='", Phase, "'></i>", Phase, "</span> ");
  if (!Profiles.empty())
    Body += text("<p class='dim'>The time of one step, and the tensors that "
                 "are alive at the peak, under the code that allocated them. "
                 "A backward op counts under its forward op. Each table adds "
                 "up to the whole step. Each column of times has its own "
                 "scale.</p>\n<p class='legend phases'>",
                 Legend, "</p>\n",
                 costTable("phase", Profiles, phaseRows(Profiles)),
                 Fold("layer", layerRows(Profiles), true),
                 Fold("source line", lineRows(Profiles), true),
                 Fold("op", opRows(Profiles), false));
  return Body.empty() ? "" : "<h2>Time and memory</h2>\n" + Body;
}

std::string htmlFailure(const std::string &Cause) {
  return text(Head, "<h1>mezzo-audit could not run</h1>\n<p class='text'>",
              escaped(Cause), "</p></body></html>\n");
}

std::string htmlPage(const Report &Audit) {
  const Run &Fp32 = Audit.Reference.Real;
  std::string Boxes, Curves, Histograms, Details;
  for (size_t I = 0; I < Audit.Noise.Gaps.Losses.size(); ++I)
    Curves += lossChart(Audit, static_cast<int>(I));
  Curves += gradientChart(Audit);
  for (const TypeReport &Each : Audit.Types) {
    Boxes += findingBoxes(Each);
    if (Each.Type == "fp16")
      Curves += scaleChart(Each);
    Histograms += histogramsOf(Each);
    Details += text("<h2>", Each.Type, " in detail</h2>\n",
                    parameterTable(Each, Audit), regionTables(Each));
  }
  return text(Head, "<h1>mezzo-audit</h1>\n<p class='dim'><code>",
              escaped(joined(Audit.Command, " ")), "</code>, ",
              counted(Fp32.Steps.size(), "step"), " on ",
              escaped(Fp32.Setup.device), "</p>\n<p class='advice'>",
              escaped(Audit.advice().second), "</p>\n", summaryTable(Audit),
              Boxes, "<h2>Training</h2>\n<div class='charts'>", Curves,
              "</div>\n<h2>Sizes of the 16-bit values</h2>\n<p class='dim'>As "
              "fp32 would give them. A bar's height is the square root of its "
              "share, and the outermost hold all that lies beyond. bf16 holds "
              "the whole range.</p>\n<div class='charts'>",
              Histograms, "</div>\n", profileSection(Audit), Details,
              "</body></html>\n");
}

} // namespace mezzo::audit
