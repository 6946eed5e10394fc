#include "store_faults.h"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <filesystem>

namespace mezzo::test::store {
namespace {

constexpr size_t kWritePiece = 96;

thread_local FaultyDisk* faulty_disk = nullptr;

/// Whether the call is to fail, with errno set.
bool meets_fault(const std::string& name, const std::string& path) {
  const size_t number = faulty_disk->calls.size();
  faulty_disk->calls.push_back({name, path});
  const bool is_due = number == faulty_disk->at;
  if (faulty_disk->fault == Fault::kill && is_due) std::raise(SIGKILL);
  if (faulty_disk->fault == Fault::one_error && is_due) {
    errno = EIO;
    return true;
  }
  errno = ENOSPC;
  return faulty_disk->fault == Fault::disk_fills && number >= faulty_disk->at && name != "remove";
}

bool fails_on(const char* name, const char* path) {
  return faulty_disk != nullptr && meets_fault(name, path);
}

bool fails_on(const char* name, int descriptor) {
  return faulty_disk != nullptr &&
         meets_fault(name,
                     std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor)));
}

template <class Function>
Function* from_libc(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

FaultyDisk::FaultyDisk(Fault planned, size_t call) : fault(planned), at(call) {
  faulty_disk = this;
}

FaultyDisk::~FaultyDisk() { faulty_disk = nullptr; }

}  // namespace mezzo::test::store

namespace faults = mezzo::test::store;

extern "C" {

ssize_t write(int descriptor, const void* bytes, size_t count) {
  static auto* real = faults::from_libc<ssize_t(int, const void*, size_t)>("write");
  if (faults::faulty_disk != nullptr) count = std::min(count, faults::kWritePiece);
  return faults::fails_on("write", descriptor) ? -1 : real(descriptor, bytes, count);
}

int fsync(int descriptor) {
  static auto* real = faults::from_libc<int(int)>("fsync");
  if (faults::faulty_disk == nullptr) return real(descriptor);
  return faults::fails_on("fsync", descriptor) ? -1 : 0;
}

int rename(const char* from, const char* to) noexcept {
  static auto* real = faults::from_libc<int(const char*, const char*)>("rename");
  return faults::fails_on("rename", to) ? -1 : real(from, to);
}

int mkdir(const char* path, mode_t mode) noexcept {
  static auto* real = faults::from_libc<int(const char*, mode_t)>("mkdir");
  return faults::fails_on("mkdir", path) ? -1 : real(path, mode);
}

int remove(const char* path) noexcept {
  static auto* real = faults::from_libc<int(const char*)>("remove");
  return faults::fails_on("remove", path) ? -1 : real(path);
}

}  // extern "C"
