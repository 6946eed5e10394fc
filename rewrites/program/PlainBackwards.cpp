#include "rewrites/program/ModelAnalysis.h"

using namespace llvm;

namespace mezzo {

std::set<Span> findPlainBackwards(const ModelAnalysis &Models) {
  const CallGraph &Calls = Models.Calls;
  if (!Models.Whole.HasMain)
    return {};
  const FunctionSet Roots(from_range, Calls.roots());
  const ValueSet Tainted = Models.Flows.downstreamOf([&](const Site &Found) {
    // What these are given or return is not in the flows.
    if (Found.is<site::Argument>())
      return Roots.contains(&Calls.ownerOf(Found)) ||
             Calls.isCalledIndirectly(Calls.ownerOf(Found));
    return Calls.isUnseen(Found) || isLayerOrProduct(Found) ||
           Models.isEntry(Found) ||
           Found.is<site::IndirectCall, site::Parameters, site::Weights,
                    site::Region, site::TypeChoice>();
  });
  // Only the file with main is sure to serve no other program, which might
  // send a model's loss to the same call.
  const std::string &OwnFile = Models.Whole.Files.front()->MainFile;
  const auto IsPlain = [&](const Site *Found) {
    return !Found->is<site::Backward>() ||
           (Models.dependsOnWeights(*Found) && !Tainted.contains(*Found));
  };
  std::set<Span> Plain;
  for (const Site *Found : Calls.sites())
    if (Found->is<site::Backward>() && !Found->isConverted() &&
        Found->Where.File == OwnFile &&
        all_of(Calls.sitesAt(Found->Where), IsPlain))
      Plain.insert(Found->Where);
  return Plain;
}

} // namespace mezzo
