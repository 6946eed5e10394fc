// The planners, each of which turns sites into decisions. planProgram() runs
// them after those in RegionPlanner.h and Fp32Needs.h.
#pragma once

#include "rewrites/plan/RegionPlanner.h"
#include "rewrites/program/FigureScales.h"

namespace mezzo {

/// Every decision of the enabled checks for one program. A reason to keep the
/// whole program in fp32 is given even if its check is off.
std::vector<Decision> planProgram(const ModelAnalysis &Models,
                                  const Policy &Wanted,
                                  llvm::ArrayRef<Decision> Mismatches,
                                  const Vetoes &Vetoed);

struct IslandPlan {
  std::vector<Decision> Decisions;
  /// The new regions in which the islands leave nothing to lower.
  NotesByPlace EmptyRegions;
};

/// Keeps in fp32 the pieces of a region that need it: custom autograd
/// functions, annotated functions, and products that must be exact.
IslandPlan planIslands(const PlanContext &Context, const RegionPlan &Regions);

/// Converts every backward, clip and step that can be. If one is vetoed, or
/// they do not pair up, the result has a ProgramStaysFp32 decision.
std::vector<Decision> planScaling(const PlanContext &Context);

/// A program that only asks about autocast has none of its own.
bool hasOwnAutocast(const CallGraph &Calls);

/// Redirects `at::autocast`'s switches to mezzo's.
std::vector<Decision> planOwnSwitches(const PlanContext &Context,
                                      const RegionPlan &Regions);

/// Makes each guard that excludes autocast's dispatch keys mean fp32.
std::vector<Decision> planExclusions(const PlanContext &Context,
                                     const RegionPlan &Regions);

/// Takes out each loss scale of the program's own whose factors cancel.
std::vector<Decision> planOwnScales(const PlanContext &Context,
                                    const RegionPlan &Regions);

/// Prepares for the capture of each CUDA graph.
std::vector<Decision> planCaptures(const PlanContext &Context);

/// Decides from the style and from the program's own casts how weights are
/// stored.
WeightLayout chooseLayout(const ModelAnalysis &Models, const Policy &Wanted);

/// Plans what 16-bit weights need. Checkpoints are planned for fp32 weights
/// too, since they also hold the run's state.
std::vector<Decision> planWeights(const PlanContext &Context,
                                  const RegionPlan &Regions);

/// Shards the data loaders that feed training, with the figures that depend on
/// them, and reports training that every rank would repeat.
std::vector<Decision> planLoaders(const PlanContext &Context);

/// Makes sums, means and counts those of one process with the global batch.
std::vector<Decision> planFigures(const PlanContext &Context,
                                  const SharedData &Shared);

/// Has one rank write or change a file that several name. Without
/// `TakesAllFiles` it does only what a converted save needs.
std::vector<Decision> planFiles(const PlanContext &Context,
                                llvm::ArrayRef<Decision> Earlier,
                                bool TakesAllFiles);

/// Gives each rank its own GPU in place of the one that the program names.
std::vector<Decision> planDevices(const PlanContext &Context);

/// Turns a plan of regions into one of 16-bit weights and explicit casts. A
/// region works with any weights, so it stays wherever the types cannot be
/// followed.
void replaceRegionsByCasts(const PlanContext &Context,
                           const RegionPlan &Regions,
                           std::vector<Decision> &Decisions);

/// The ops that throw as the program is written, because their tensors are
/// certain to have different types.
std::vector<Decision> findMismatches(const ModelAnalysis &Models);

/// Finds the products and layers in a region that 16 bits would spoil: those of
/// positions, angles and geometry, and of what the program upcast on purpose.
class ExactProducts {
public:
  ExactProducts(const PlanContext &Context, const RegionPlan &Regions);

  /// Completes "this call …". Empty for a site that may run in 16 bits.
  llvm::StringRef reasonFor(const Site &Found) const {
    return Reasons.lookup(&Found);
  }

private:
  llvm::DenseMap<const Site *, llvm::StringRef> Reasons;
};

} // namespace mezzo
