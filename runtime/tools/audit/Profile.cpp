#include "Profile.h"

#include "Errors.h"
#include "Stretches.h"
#include "Text.h"

#include <numeric>

namespace mezzo::audit {

double Cost::seconds() const {
  return std::accumulate(Seconds.begin(), Seconds.end(), 0.0);
}

int64_t Cost::bytes() const {
  return std::accumulate(Bytes.begin(), Bytes.end(), int64_t{0});
}

void Cost::add(const Cost &More) {
  for (size_t I = 0; I < PhaseNames.size(); ++I) {
    Seconds[I] += More.Seconds[I];
    Bytes[I] += More.Bytes[I];
  }
}

/// The faster half of each optimizer's steps, which leaves out accuracy checks
/// and most of what else the machine did. The weights add up to 1.
static std::map<size_t, double> weightsOfSteps(const Run &Recorded) {
  const std::vector<record::Step> &Steps = Recorded.Steps;
  std::map<int, std::vector<size_t>> ByOptimizer;
  double All = 0;
  for (size_t I = 0; I < Steps.size(); ++I)
    if (Steps[I].profile.thread >= 0) {
      ByOptimizer[Steps[I].optimizer].push_back(I);
      ++All;
    }
  std::map<size_t, double> Weights;
  for (auto &[Optimizer, Own] : ByOptimizer) {
    const double Share = static_cast<double>(Own.size()) / All;
    const auto Key = [&](size_t I) {
      return std::pair(Steps[I].skipped, Steps[I].profile.nanoseconds);
    };
    std::sort(Own.begin(), Own.end(),
              [&](size_t A, size_t B) { return Key(A) < Key(B); });
    // A skipped step makes no update, so it counts only if all were skipped.
    while (Steps[Own.back()].skipped && !Steps[Own.front()].skipped)
      Own.pop_back();
    Own.resize((Own.size() + 1) / 2);
    for (const size_t I : Own)
      Weights[I] = Share / static_cast<double>(Own.size());
  }
  return Weights;
}

static void addTimes(const record::Profile &Step, double Weight,
                     std::vector<Cost> &ByOwner) {
  const std::vector<int> Nobody{0};
  for (const Stretch &Each : stretchesOfStep(Step)) {
    const std::vector<int> &Owners = Each.Payer ? Each.Payer->owners : Nobody;
    for (const int Number : Owners)
      ByOwner.at(Number).Seconds.at(static_cast<size_t>(Each.Phase)) +=
          Weight * 1e-9 * static_cast<double>(Each.End - Each.Begin) /
          static_cast<double>(Owners.size());
  }
}

/// The allocations and releases up to the step's highest point.
static std::vector<record::Holding> upToPeak(const record::Profile &Step) {
  std::vector<record::Holding> All = Step.held;
  All.insert(All.end(), Step.changes.begin(), Step.changes.end());
  int64_t Alive = 0, Peak = 0;
  size_t Count = 0;
  for (size_t I = 0; I < All.size(); ++I) {
    Alive += All[I].bytes;
    if (Alive > Peak) {
      Peak = Alive;
      Count = I + 1;
    }
  }
  All.resize(Count);
  return All;
}

static void addPeak(Profile &Summed, std::vector<Cost> &ByOwner) {
  const std::vector<record::Step> &Steps = Summed.Recorded.Steps;
  std::vector<int64_t> Peaks(Steps.size());
  for (size_t I = 0; I < Steps.size(); ++I)
    for (const record::Holding &Each : upToPeak(Steps[I].profile))
      Peaks[I] += Each.bytes;
  const size_t Highest =
      std::max_element(Peaks.begin(), Peaks.end()) - Peaks.begin();
  if (Steps.empty() || Peaks[Highest] == 0)
    return;
  for (const record::Holding &Each : upToPeak(Steps[Highest].profile))
    ByOwner.at(Each.owner).Bytes.at(static_cast<size_t>(Each.phase)) +=
        Each.bytes;

  // The times beside it are those of usual steps.
  std::vector<int64_t> Alike;
  for (size_t I = 0; I < Steps.size(); ++I)
    if (Peaks[I] > 0 && Steps[I].optimizer == Steps[Highest].optimizer)
      Alike.push_back(Peaks[I]);
  std::sort(Alike.begin(), Alike.end());
  const int64_t Usual = Alike[Alike.size() / 2];
  if (Peaks[Highest] > Usual + Usual / 4)
    Summed.Notes.push_back(text(
        "The memory of ", Summed.Type, " is that of step ", Highest + 1,
        ", which may include an evaluation or an accuracy check. A usual step "
        "peaks at ",
        byteCount(Usual), "."));
}

static std::vector<record::Owner> ownersIn(const Run &Recorded) {
  std::vector<record::Owner> Owners;
  for (const record::Step &Step : Recorded.Steps)
    Owners.insert(Owners.end(), Step.profile.new_owners.begin(),
                  Step.profile.new_owners.end());
  return Owners;
}

static void nameOwners(Profile &Summed, const Places &Found) {
  for (const record::Owner &Each : ownersIn(Summed.Recorded)) {
    std::optional<Place> Where;
    for (const record::Call &Call : Each.stack)
      if (!Where)
        Where = Found.of(Summed.Names.at(Call.binary), Call.address);
    Summed.Owners.push_back({Where.value_or(Place()),
                             Summed.Names.at(Each.layer),
                             Summed.Names.at(Each.op)});
  }
}

static void noteMissingLines(Profile &Summed, const Places &Found) {
  // Optimized code has a few calls with no line even with debug information.
  std::map<std::string, bool> HasLines;
  for (const Owner &Each : Summed.Owners)
    if (!Each.Where.Binary.empty())
      HasLines[Each.Where.Binary] |= !Each.Where.Line.empty();
  for (const auto &[Binary, Has] : HasLines)
    if (Found.isMisread(Binary))
      Summed.Notes.push_back(text(
          "addr2line cannot read all the debug information of '",
          nearby(Binary),
          "', so some ops have no line, or a caller's. Put llvm-addr2line on "
          "the PATH, or compile with -gdwarf-4."));
    else if (!Has)
      Summed.Notes.push_back(text(
          "'", nearby(Binary),
          "' has no debug information, so the profile has none of its source "
          "lines. Compile it with -g, and do not strip it."));
}

static void sumUpOne(Profile &Summed) {
  std::vector<Cost> ByOwner(Summed.Owners.size());
  for (const auto &[Step, Weight] : weightsOfSteps(Summed.Recorded)) {
    Summed.Timed.insert(Step);
    addTimes(Summed.Recorded.Steps[Step].profile, Weight, ByOwner);
  }
  addPeak(Summed, ByOwner);
  for (size_t I = 0; I < ByOwner.size(); ++I) {
    if (ByOwner[I].seconds() == 0 && ByOwner[I].bytes() == 0)
      continue;
    const Owner &Each = Summed.Owners[I];
    Summed.Whole.add(ByOwner[I]);
    Summed.Layers[Each.Layer].add(ByOwner[I]);
    Summed.Lines[Each.Where.name()].add(ByOwner[I]);
    Summed.Ops[Each].add(ByOwner[I]);
  }
  if (Summed.exists() && Summed.Whole.bytes() == 0)
    Summed.Notes.emplace_back(
        "The profile has no memory, since the program's tensors do not come "
        "from LibTorch's usual allocator.");
}

void sumUp(const std::vector<Profile *> &Profiles) {
  // Reading debug information is slow, and the runs share their binaries.
  std::map<std::string, std::set<uint64_t>> Calls;
  for (Profile *Each : Profiles) {
    for (const record::Step &Step : Each->Recorded.Steps)
      Each->Names.insert(Each->Names.end(), Step.profile.new_names.begin(),
                         Step.profile.new_names.end());
    for (const record::Owner &Made : ownersIn(Each->Recorded))
      for (const record::Call &Call : Made.stack)
        Calls[Each->Names.at(Call.binary)].insert(Call.address);
  }
  Places Found;
  try {
    for (const auto &[Binary, Addresses] : Calls)
      Found.read(Binary, Addresses);
  } catch (const AuditError &Error) {
    for (Profile *Each : Profiles)
      Each->Notes.push_back(text("The profile has no source lines: ",
                                 Error.what(), ". Install binutils."));
  }
  for (Profile *Each : Profiles) {
    nameOwners(*Each, Found);
    noteMissingLines(*Each, Found);
    sumUpOne(*Each);
  }
}

} // namespace mezzo::audit
