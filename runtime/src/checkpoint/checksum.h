#pragma once

#include <string>
#include <string_view>

namespace mezzo::detail::checkpoint {

inline constexpr size_t kChecksumDigits = 16;

/// The 64-bit XXH3 of `bytes`, in lower-case hexadecimal.
std::string checksum_of(std::string_view bytes);

}  // namespace mezzo::detail::checkpoint
