#pragma once

#include <malloc.h>

namespace mezzo::test {

/// What malloc has handed out, from its heap or in mappings of their own.
inline double bytes_in_use() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

}  // namespace mezzo::test
