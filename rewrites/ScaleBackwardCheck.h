#pragma once

#include "rewrites/PlannedCheck.h"

namespace mezzo {

/// Turns backward, clipping and the step into their scaled forms.
class ScaleBackwardCheck : public PlannedCheck {
public:
  using PlannedCheck::PlannedCheck;
  Topic topic() const override { return Topic::Scaling; }

protected:
  Finding describeEdit(const Decision &Made,
                       llvm::StringRef Source) const override;
};

} // namespace mezzo
