#pragma once

#include "rewrites/PlannedCheck.h"

namespace mezzo {

/// Wraps the outermost entries into a model in regions.
class AutocastForwardCheck : public PlannedCheck {
public:
  using PlannedCheck::PlannedCheck;
  Topic topic() const override { return Topic::Regions; }

protected:
  Finding describeEdit(const Decision &Made,
                       llvm::StringRef Source) const override;
};

} // namespace mezzo
