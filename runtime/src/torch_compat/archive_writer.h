#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/serialize/output-archive.h>

#include <string>
#include <string_view>

namespace mezzo::detail::compat {

/// Gives `write` the bytes that `archive.save_to(path)` would put in the file. `write` may throw.
void write_archive(torch::serialize::OutputArchive& archive, const std::string& path,
                   c10::function_ref<void(std::string_view)> write);

}  // namespace mezzo::detail::compat
