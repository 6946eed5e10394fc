#include "Descriptor.h"

#include <array>
#include <cerrno>
#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <system_error>
#include <unistd.h>

namespace mezzo::run {

int checked(int Result, const char *Action) {
  if (Result < 0)
    throw std::system_error(errno, std::generic_category(),
                            std::string("cannot ") + Action);
  return Result;
}

void Descriptor::close() {
  if (isOpen())
    ::close(std::exchange(Number, -1));
}

std::string Descriptor::readSome() {
  std::array<char, 65536> Buffer;
  const ssize_t Count = read(Number, Buffer.data(), Buffer.size());
  if (Count > 0)
    return {Buffer.data(), static_cast<size_t>(Count)};
  if (Count == 0 || (errno != EINTR && errno != EAGAIN))
    close();
  return "";
}

Channel makePipe() {
  std::array<int, 2> Ends{};
  checked(pipe2(Ends.data(), O_CLOEXEC), "make a pipe");
  return {Descriptor(Ends[0]), Descriptor(Ends[1])};
}

Channel makeSocketPair() {
  std::array<int, 2> Ends{};
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, Ends.data()),
          "make a socket pair");
  return {Descriptor(Ends[0]), Descriptor(Ends[1])};
}

void writeAll(int Target, const std::string &Text) {
  for (size_t Done = 0; Done < Text.size();) {
    const ssize_t Count = write(Target, Text.data() + Done, Text.size() - Done);
    if (Count >= 0) {
      Done += Count;
    } else if (errno == EAGAIN) {
      pollfd Room{Target, POLLOUT, 0};
      poll(&Room, 1, -1);
    } else if (errno != EINTR) {
      return;
    }
  }
}

void openStandardStreams() {
  for (const int Stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (fcntl(Stream, F_GETFD) < 0)
      checked(open("/dev/null", O_RDWR), "open /dev/null");
}

} // namespace mezzo::run
