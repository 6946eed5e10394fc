#pragma once

#include "rewrites/PlannedCheck.h"

namespace mezzo {

/// Keeps in fp32 the losses that are computed inside a region.
class LossPrecisionCheck : public PlannedCheck {
public:
  using PlannedCheck::PlannedCheck;
  Topic topic() const override { return Topic::Losses; }

protected:
  Finding describeEdit(const Decision &Made,
                       llvm::StringRef Source) const override;
};

} // namespace mezzo
