// Makes sure that no child or grandchild outlives this process.
#pragma once

#include <chrono>

namespace mezzo::run {

/// From now on, orphans anywhere below this process become its children.
void adoptOrphans();

/// Gives the processes below this one some time to end, then kills them.
void endDescendants(std::chrono::milliseconds Patience = {});

} // namespace mezzo::run
