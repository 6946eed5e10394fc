// mezzo-data-parallel gives each rank its share of the data, and its own GPU.
#include "rewrites/checks/Wording.h"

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
