// How much of the process is in RAM. The figures are 0 if the system does not tell.
#pragma once

#include <cstddef>

namespace mezzo::detail::env {

size_t resident_bytes();
size_t peak_resident_bytes();
/// Makes the peak start again from the present size.
void reset_peak_resident_bytes();

}  // namespace mezzo::detail::env
