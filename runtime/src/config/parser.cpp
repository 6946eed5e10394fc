#include "config/parser.h"

#include <algorithm>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>
#include <utility>

#include "config/encoding.h"
#include "config/prepass.h"
#include "config/wording.h"

namespace mezzo::config {
namespace {

/// The word or sign at which the parser gave up, after reading `read` characters.
std::string stray_text(const std::string& json, size_t read) {
  constexpr const char* delimiters = " \n,:[]{}\"";
  constexpr size_t most_bytes = 40;
  // After the "f" of 1.0f, it has read one more character in the hope of "false".
  const size_t inside = json.find_last_not_of(delimiters, read - 1);
  const size_t start = json.find_last_of(delimiters, inside) + 1;
  return json.substr(start, std::min(json.find_first_of(delimiters, start) - start, most_bytes));
}

std::string stray_fault(const std::string& stray) {
  const Names quotes{"'", "\u2018", "\u2019", "\u201C", "\u201D", "\u201E"};
  const bool is_quote = std::any_of(quotes.begin(), quotes.end(), [&](const std::string& quote) {
    return stray.rfind(quote, 0) == 0;
  });
  // Other characters outside ASCII are escaped, since they may be invisible.
  const std::string shown = nlohmann::json(stray).dump(-1, ' ', /*ensure_ascii=*/!is_quote,
                                                       nlohmann::json::error_handler_t::replace);
  return "not JSON: unexpected " + shown +
         (is_quote ? "; strings take straight double quotes" : "");
}

/// nlohmann's explanation, without its position, which is off after the pre-pass, or the raw bytes.
std::string syntax_fault(std::string what, const std::string& json, size_t read) {
  const size_t dash = what.find(" - ");
  what.erase(0, dash != std::string::npos ? dash + 3 : what.find("] ") + 2);
  what = printable(what.substr(0, what.find("; last read")));
  const auto says = [&](const char* words) { return what.find(words) != std::string::npos; };
  if (says("end of input;")) return "the file ends before its brackets are closed";
  if (says("UTF-8")) return "this line is not UTF-8; save the file as UTF-8";
  if (says("U+000A") || says("U+000D")) return "a string on this line has no closing quote";
  if (says("literal; expected '}'") || says("literal; expected ']'")) {
    return "a comma is missing before this";
  }
  if (says("invalid literal")) return stray_fault(stray_text(json, read));
  if (says("after backslash")) return R"(not JSON: write a backslash in a string as \\)";
  return "not JSON: " + what;
}

/// Receives nlohmann's SAX events, which unlike its trees show duplicates and positions.
class TreeBuilder {
 public:
  TreeBuilder(const std::string& json, Report& report)
      : json_(json), stream_(json), report_(report) {}

  Value build() {
    nlohmann::json::sax_parse(stream_, this);
    return std::move(root_);
  }

  bool null() { return add({}); }
  bool boolean(bool flag) { return add(Value::of_flag(flag)); }
  bool number_integer(int64_t number) { return add(Value::of_integer(number)); }
  bool number_unsigned(uint64_t number) {
    if (number > std::numeric_limits<int64_t>::max()) {
      return add(Value::of_number(static_cast<double>(number)));
    }
    return number_integer(static_cast<int64_t>(number));
  }
  bool number_float(double number, const std::string&) { return add(Value::of_number(number)); }
  bool string(const std::string& text) { return add(Value::of_text(text)); }
  bool binary(const nlohmann::json::binary_t&) { return false; }  // Not in JSON text.
  bool start_object(size_t) { return open(Value::Kind::object); }
  bool start_array(size_t) { return open(Value::Kind::list); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(const std::string& name) {
    Level& level = levels_.back();
    level.key = name;
    level.key_line = line();
    const auto [first, is_new] = level.lines.emplace(name, level.key_line);
    level.is_duplicate = !is_new;
    if (!is_new) {
      report_.fault(level.key_line, path(),
                    "duplicate key; it is also on line " + std::to_string(first->second));
    }
    return true;
  }

  bool parse_error(size_t read, const std::string&, const std::exception& error) {
    report_.stop(line(), syntax_fault(error.what(), json_, read));
  }

 private:
  struct Level {
    Value container;
    std::string key;
    int key_line = 0;
    bool is_duplicate = false;
    std::map<std::string, int> lines;
  };

  /// The line of the last character that the parser has read.
  int line() {
    const std::streamoff read = stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    for (; counted_ + 1 < read; ++counted_) line_ += json_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  std::string path() const {
    std::string joined;
    for (const Level& level : levels_) {
      if (level.container.kind != Value::Kind::object) continue;
      joined += (joined.empty() ? "" : ".") + level.key;
    }
    return joined;
  }

  bool open(Value::Kind kind) {
    if (levels_.size() == max_depth) {
      report_.stop(line(), "nested more than " + std::to_string(max_depth) + " levels deep");
    }
    levels_.emplace_back().container = Value::of_kind(kind);
    return true;
  }

  bool close() {
    Value container = std::move(levels_.back().container);
    levels_.pop_back();
    return add(std::move(container));
  }

  bool add(Value value) {
    if (levels_.empty()) {
      root_ = std::move(value);
    } else if (Level& level = levels_.back(); !level.is_duplicate) {
      value.name = level.key;
      value.line = level.key_line;
      level.container.children.push_back(std::move(value));
    }
    return true;
  }

  const std::string& json_;
  std::istringstream stream_;
  Report& report_;
  std::vector<Level> levels_;
  Value root_;
  std::streamoff counted_ = 0;
  int line_ = 1;
};

}  // namespace

Value parse(std::string_view bytes, Report& report) {
  if (bytes.size() > max_file_bytes) report.stop(0, "larger than 1 MB, so not a config");
  const std::string json = to_strict_json(to_utf8(bytes, report), report);
  if (json.find_first_not_of(" \n") == std::string::npos) {
    report.stop(0, "it is empty; the least config is {}");
  }
  return TreeBuilder(json, report).build();
}

}  // namespace mezzo::config
