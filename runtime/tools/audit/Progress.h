#pragma once

#include <string>

namespace mezzo::audit {

/// One run's line on stderr. On a terminal it counts the steps, and is erased
/// when the run ends.
class Progress {
public:
  Progress(std::string RunName, int AllSteps);
  Progress(const Progress &) = delete;
  Progress &operator=(const Progress &) = delete;
  ~Progress();

  void show(size_t StepsDone);
  /// Prints a line that stays.
  void remark(const std::string &Text);

private:
  void erase() const;

  std::string Name;
  int Steps;
  bool IsLive;
};

} // namespace mezzo::audit
