#include "Progress.h"

#include "Text.h"

#include <cstdlib>
#include <iostream>
#include <unistd.h>

namespace mezzo::audit {

static bool canRedraw() {
  const char *Terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) && Terminal && std::string(Terminal) != "dumb";
}

Progress::Progress(std::string RunName, int AllSteps)
    : Name(std::move(RunName)), Steps(AllSteps), IsLive(canRedraw()) {
  if (!IsLive)
    std::cerr << "  running " + Name + "\n";
  show(0);
}

Progress::~Progress() { erase(); }

void Progress::erase() const {
  if (IsLive)
    std::cerr << "\r\x1b[K";
}

void Progress::show(size_t StepsDone) {
  if (!IsLive)
    return;
  constexpr size_t Width = 20;
  const size_t Filled = Width * StepsDone / Steps;
  erase();
  std::cerr << text("  [", std::string(Filled, '#'),
                    std::string(Width - Filled, ' '), "] ", StepsDone, '/',
                    Steps, "  ", Name);
}

void Progress::remark(const std::string &Text) {
  erase();
  std::cerr << "  " + Text + "\n";
}

} // namespace mezzo::audit
