// Note [Fallback]
// A large save returns once its files are in the page cache, and a thread then syncs them. Every
// process sees the whole checkpoint at once, and a kill loses nothing. But a power cut would, and
// by then the program may have removed the checkpoint before. So the save first makes hard links to
// that one, in a *fallback* folder. This lies beside the checkpoints' folder and not in it, since
// programs list, prune and copy that. For the same reason, no background thread removes it.
#pragma once

#include "checkpoint/files.h"

namespace mezzo::detail::checkpoint {

/// `folder` must exist.
Path fallback_of(const Path& folder);

/// Links the latest checkpoint of `folder` into its fallback. Returns false if there is none that
/// is known to be on the disk, or if it cannot be linked.
bool make_fallback(const Path& folder);

/// Call it once a later checkpoint is on the disk.
void remove_fallback(const Path& fallback);

/// Whether the latest checkpoint of `folder` is damaged, and has a fallback.
bool needs_fallback(const Path& folder);

}  // namespace mezzo::detail::checkpoint
