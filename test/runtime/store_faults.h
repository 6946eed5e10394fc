// Stands between the test program and the C library's calls that change the disk.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace mezzo::test::store {

enum class Fault { none, kill, disk_fills, one_error };

/// While one lives, this thread's writes are cut into small pieces, its fsyncs do nothing, and
/// its call number `at` meets `fault`.
struct FaultyDisk {
  struct Call {
    std::string name;
    std::string path;
  };

  explicit FaultyDisk(Fault planned = Fault::none, size_t call = 0);
  FaultyDisk(const FaultyDisk&) = delete;
  FaultyDisk& operator=(const FaultyDisk&) = delete;
  ~FaultyDisk();

  Fault fault;
  size_t at;
  std::vector<Call> calls;
};

}  // namespace mezzo::test::store
