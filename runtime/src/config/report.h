// Collects what is wrong with a config, so that one run shows all of it.
#pragma once

#include <string>
#include <vector>

namespace mezzo::config {

class Report {
 public:
  explicit Report(std::string file);

  /// `FILE:LINE: key`. Line 0 and an empty key are left out.
  std::string place(int line, const std::string& key) const;

  void warn(int line, const std::string& key, const std::string& text);
  /// Records an error for `throw_if_faulty`. Throws at once if there are too many to read.
  void fault(int line, const std::string& key, const std::string& text);
  /// Throws at once, for a fault that leaves the rest of the file unreadable.
  [[noreturn]] void stop(int line, const std::string& text);
  void throw_if_faulty() const;

  /// In the order of their lines.
  std::vector<std::string> warnings() const { return by_line(warnings_); }

 private:
  struct Finding {
    int line;
    std::string message;
  };

  static std::vector<std::string> by_line(std::vector<Finding> findings);
  [[noreturn]] void throw_faults(const std::string& ending) const;

  std::string file_;
  std::vector<Finding> warnings_;
  std::vector<Finding> faults_;
};

}  // namespace mezzo::config
