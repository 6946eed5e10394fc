// An audit preloads a library that keeps its runs from changing files. If the command has cleared
// LD_PRELOAD, the runtime still keeps its own saves away from the user's.
#pragma once

#include <string>

namespace mezzo::detail::audit {

class Context;

/// Where a file or folder that is meant for `path` goes. With no audit, that is `path`.
std::string path_to_write(Context& context, const std::string& path);

/// The redirected path if this run has written it (and `entry` inside it). Otherwise `path`.
std::string path_to_read(Context& context, const std::string& path, const std::string& entry = "");

}  // namespace mezzo::detail::audit
