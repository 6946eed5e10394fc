#include "config/prepass.h"

#include <algorithm>

namespace mezzo::config {
namespace {

constexpr std::string_view no_break_space = "\xC2\xA0";  // Comes with text copied from a web page.

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

bool is_in_word(char c) {
  return is_letter(c) || (c >= '0' && c <= '9') || c == '.' || c == '+' || c == '-';
}

bool is_one_of(std::string_view token, std::string_view marks) {
  return marks.find(token[0]) != std::string_view::npos;
}

bool needs_quotes(std::string_view word) {
  const bool has_sign = word.size() > 1 && (word[0] == '-' || word[0] == '+');
  return is_letter(word[has_sign ? 1 : 0]) && word != "true" && word != "false" && word != "null";
}

/// The length of the string, word or single character that `rest` starts with.
size_t token_length(std::string_view rest) {
  size_t length = 1;
  if (rest[0] == '"') {
    while (length < rest.size() && rest[length] != '"') length += rest[length] == '\\' ? 2 : 1;
    return std::min(length + 1, rest.size());
  }
  while (is_in_word(rest[0]) && length < rest.size() && is_in_word(rest[length])) ++length;
  return length;
}

/// The length of the comment or space that `rest` starts with; npos if a comment is not closed.
size_t filler_length(std::string_view rest) {
  const std::string_view start = rest.substr(0, 2);
  if (start == "//" || rest[0] == '#') return std::min(rest.find_first_of("\r\n"), rest.size());
  if (start == "/*") {
    const size_t end = rest.find("*/", 2);
    return end == std::string_view::npos ? end : end + 2;
  }
  if (start == no_break_space || start == "\r\n") return 2;
  return rest[0] == ' ' || rest[0] == '\t' || rest[0] == '\r' || rest[0] == '\n' ? 1 : 0;
}

void append_line_ends(std::string& json, std::string_view filler) {
  json += ' ';
  for (size_t i = 0; i < filler.size(); ++i) {
    if (filler[i] == '\n' || (filler[i] == '\r' && filler.substr(i, 2) != "\r\n")) json += '\n';
  }
}

}  // namespace

std::string to_strict_json(std::string_view text, Report& report) {
  // The parser would take a NUL for the end, and miss what follows.
  if (text.find('\0') != std::string_view::npos) {
    report.stop(0, "this is not text in UTF-8 or UTF-16: it has a NUL character");
  }
  std::string json;
  std::string_view previous = "[";
  size_t previous_end = 0;
  size_t spare_comma = std::string::npos;  // Where the last token is, if a comma after a value.
  while (!text.empty()) {
    const size_t filler = filler_length(text);
    if (filler == std::string_view::npos) {
      const auto line = 1 + std::count(json.begin(), json.end(), '\n');
      report.stop(static_cast<int>(line), "this comment has no closing */");
    }
    if (filler > 0) {
      append_line_ends(json, text.substr(0, filler));
      text.remove_prefix(filler);
      continue;
    }
    const std::string_view token = text.substr(0, token_length(text));
    text.remove_prefix(token.size());
    if (is_one_of(token, "]}") && spare_comma != std::string::npos) json[spare_comma] = ' ';
    const bool follows_value = !is_one_of(previous, "[{,:");
    const bool starts_line = json.find('\n', previous_end) != std::string::npos;
    if (follows_value && starts_line && !is_one_of(token, "]},:")) json += ',';
    spare_comma = token == "," && follows_value ? json.size() : std::string::npos;
    const char* quote = needs_quotes(token) ? "\"" : "";
    json.append(quote).append(token).append(quote);
    previous = token;
    previous_end = json.size();
  }
  return json;
}

}  // namespace mezzo::config
