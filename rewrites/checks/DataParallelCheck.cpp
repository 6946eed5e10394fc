// mezzo-data-parallel shards each data loader that is read in a loop with a
// backward call, and gives each rank its own GPU. Where it cannot, it warns.
//
// Finds:   matchers/sites/Loaders.cpp: recordLoaderUse
//          matchers/sites/Devices.cpp: recordDeviceUse
// Decides: rewrites/plan/LoaderPlanner.cpp: usesOf, decide
//          rewrites/plan/DevicePlanner.cpp: planDevices
#include "rewrites/checks/Describe.h"

namespace mezzo {

Finding describeDataParallel(const Decision &Made, llvm::StringRef) {
  const Site &Subject = *Made.Subject;
  if (Made.What == Action::ShardLoader)
    return {&Made,
            "every rank would train on all of this data; call "
            "'mezzo::make_data_loader'",
            {replace(Subject, "mezzo::make_data_loader")}};
  Edits Fix = wrapInCall(Subject, "mezzo::device");
  if (Subject.get<site::Device>().IsArgumentList) {
    Fix.front().Text += "torch::Device(";
    Fix.back().Text += ")";
  }
  return {&Made, "each rank needs a GPU of its own; call 'mezzo::device'",
          std::move(Fix)};
}

} // namespace mezzo
