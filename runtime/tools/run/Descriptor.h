// File descriptors that close themselves.
#pragma once

#include <string>
#include <utility>

namespace mezzo::run {

/// Returns a system call's result, or throws std::system_error if it failed.
int checked(int Result, const char *Action);

class Descriptor {
public:
  explicit Descriptor(int Opened = -1) : Number(Opened) {}
  Descriptor(Descriptor &&Other) noexcept
      : Number(std::exchange(Other.Number, -1)) {}
  Descriptor &operator=(Descriptor &&Other) noexcept {
    std::swap(Number, Other.Number);
    return *this;
  }
  ~Descriptor() { close(); }

  /// -1 once it is closed, which `poll` skips.
  int get() const { return Number; }
  bool isOpen() const { return Number >= 0; }
  void close();
  /// Reads what has arrived. At the end of the input it closes.
  std::string readSome();

private:
  int Number;
};

/// Both ends close on exec.
struct Channel {
  Descriptor Reader;
  Descriptor Writer;
};
Channel makePipe();
/// Unlike a pipe's, either end can both read and write.
Channel makeSocketPair();

/// Writes all of \p Text, or stops silently if the reader has gone.
void writeAll(int Target, const std::string &Text);

/// Opens /dev/null in place of a closed stdin, stdout or stderr. Otherwise a
/// new pipe would get that descriptor's number.
void openStandardStreams();

} // namespace mezzo::run
