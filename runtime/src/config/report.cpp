#include "config/report.h"

#include <algorithm>
#include <utility>

#include "config/wording.h"
#include "mezzo/error.h"

namespace mezzo::config {

Report::Report(std::string file) : file_(std::move(file)) {}

std::string Report::place(int line, const std::string& key) const {
  return file_ + (line > 0 ? ":" + std::to_string(line) : "") +
         (key.empty() ? "" : ": " + printable(key));
}

void Report::warn(int line, const std::string& key, const std::string& text) {
  warnings_.push_back({line, place(line, key) + ": " + text});
}

void Report::fault(int line, const std::string& key, const std::string& text) {
  constexpr size_t most_faults = 100;
  if (faults_.size() == most_faults) throw_faults("\n(and more)");
  faults_.push_back({line, place(line, key) + ": " + text});
}

void Report::stop(int line, const std::string& text) {
  fault(line, "", text);
  throw_faults("");
}

void Report::throw_if_faulty() const {
  if (!faults_.empty()) throw_faults("");
}

std::vector<std::string> Report::by_line(std::vector<Finding> findings) {
  std::stable_sort(findings.begin(), findings.end(),
                   [](const Finding& a, const Finding& b) { return a.line < b.line; });
  std::vector<std::string> messages;
  messages.reserve(findings.size());
  for (Finding& finding : findings) messages.push_back(std::move(finding.message));
  return messages;
}

void Report::throw_faults(const std::string& ending) const {
  if (faults_.size() == 1) throw Error(faults_[0].message);
  std::string text = file_ + " has " + std::to_string(faults_.size()) + " faults:";
  for (const std::string& message : by_line(faults_)) text += "\n" + message;
  throw Error(text + ending);
}

}  // namespace mezzo::config
