// Writes a file all at once, so that after a kill or an error its name has the old contents or the
// new. In every other way the result is that of writing the file in place.
#pragma once

#include <c10/util/FunctionRef.h>

#include "checkpoint/files.h"

namespace mezzo::detail::checkpoint {

/// Returns once the new contents are on the disk. The file keeps its mode, owner and links.
///
/// It returns false, and does nothing, if no rename can stand in for a write: for a device, a pipe
/// or an open descriptor, and for a file or folder that is missing or may not be written.
[[nodiscard]] bool replace_file(const Path& path, c10::function_ref<void(OutputFile&)> write);

}  // namespace mezzo::detail::checkpoint
