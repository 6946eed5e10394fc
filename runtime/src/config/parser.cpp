#include "config/parser.h"

#include <rapidjson/encodedstream.h>
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include <array>
#include <charconv>
#include <cstdio>
#include <map>
#include <utility>

#include "config/wording.h"

namespace mezzo::config {
namespace {

using AnyUtf = rapidjson::AutoUTF<char32_t>;

constexpr const char* bad_encoding = "this line is not UTF-8; save the file as UTF-8";

bool is_letter(char32_t c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

bool is_in_word(char32_t c) {
  return is_letter(c) || (c >= '0' && c <= '9') || c == '.' || c == '+' || c == '-';
}

/// Whether `word` is a string without its quotes, such as `auto` or `-inf`.
bool is_bare_string(const std::string& word) {
  const bool has_sign = word[0] == '-' || word[0] == '+';
  return is_letter(static_cast<unsigned char>(word[has_sign ? 1 : 0])) && word != "true" &&
         word != "false" && word != "null";
}

/// Shows a character outside ASCII by its code, since it may be invisible.
std::string unexpected_character(unsigned code) {
  std::array<char, 16> shown{};
  const bool is_visible = code >= ' ' && code <= '~';
  std::snprintf(shown.data(), shown.size(), is_visible ? "\"%c\"" : "U+%04X", code);
  const bool is_quote = code == '\'' || (code >= U'\u2018' && code <= U'\u201E');
  return std::string("not JSON: unexpected ") + shown.data() +
         (is_quote ? "; strings take straight double quotes" : "");
}

/// Receives one string, number or literal from RapidJSON, which calls these methods by name.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
struct Scalar : rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Scalar> {
  bool String(const char* text, size_t size, bool) { return set(Value::of_text({text, size})); }
  bool Bool(bool flag) { return set(Value::of_flag(flag)); }
  bool Int(int number) { return Int64(number); }
  bool Uint(unsigned number) { return Int64(number); }
  bool Int64(int64_t number) { return set(Value::of_integer(number)); }
  bool Uint64(uint64_t number) {
    return number > INT64_MAX ? Double(static_cast<double>(number))
                              : Int64(static_cast<int64_t>(number));
  }
  bool Double(double number) {
    // RapidJSON's value can be off in its last bits. It stays only if the number underflows.
    std::from_chars(word.data(), word.data() + word.size(), number);
    return set(Value::of_number(number));
  }
  bool set(Value parsed) {
    value = std::move(parsed);
    return true;
  }

  std::string_view word;  ///< A number, as it was written.
  Value value;
};
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

/// RapidJSON finds the encoding, decodes the text, and parses strings, numbers and literals. This
/// class reads what stands between them, where DeepSpeed's files go beyond JSON: `#` comments, bare
/// words, and line ends in place of commas. Each method also skips the space after what it reads.
class Parser {
 public:
  Parser(std::string_view bytes, Report& report)
      : bytes_(bytes.data(), bytes.size()), text_(bytes_), report_(report) {}

  Value read_root() {
    skip_space();
    if (at_end()) report_.stop(0, "it is empty; the least config is {}");
    Value root = read_value("", 0);
    if (!at_end()) report_.stop(line_, "not JSON: more text follows the end of the config");
    return root;
  }

 private:
  Value read_value(const std::string& path, size_t depth) {
    if (text_.Peek() == '{' || text_.Peek() == '[') return read_container(path, depth + 1);
    if (text_.Peek() == '"') return read_string();
    return read_word();
  }

  Value read_container(const std::string& path, size_t depth) {
    if (depth > max_depth) {
      report_.stop(line_, "nested more than " + std::to_string(max_depth) + " levels deep");
    }
    const bool is_object = text_.Take() == '{';
    const char32_t closer = is_object ? '}' : ']';
    Value container = Value::of_kind(is_object ? Value::Kind::object : Value::Kind::list);
    std::map<std::string, int> key_lines;
    skip_space();
    while (!accept(closer)) {
      if (is_object) {
        read_member(container, key_lines, path, depth);
      } else {
        container.children.push_back(read_value(path, depth));
      }
      const bool is_separated = accept(',') || line_ > last_token_line_ || text_.Peek() == closer;
      if (is_separated) continue;
      if (text_.Peek() != '"' && !is_in_word(text_.Peek())) stop_at_unexpected();
      report_.stop(line_, "a comma is missing before this");
    }
    return container;
  }

  void read_member(Value& object, std::map<std::string, int>& key_lines, const std::string& parent,
                   size_t depth) {
    const int line = line_;
    const Value key = text_.Peek() == '"' ? read_string() : read_word();
    if (key.kind != Value::Kind::text) {
      report_.stop(line, "not JSON: expected a key, not " + show(key));
    }
    // Messages show only the start of a path, so a huge key need not be copied for each member.
    const std::string path = printable(parent.empty() ? key.text : parent + "." + key.text);
    const auto [first, is_new] = key_lines.emplace(key.text, line);
    if (!is_new) {
      report_.fault(line, path,
                    "duplicate key; it is also on line " + std::to_string(first->second));
    }
    if (!accept(':')) stop_at_unexpected("; expected a colon after " + in_quotes(key.text));
    Value value = read_value(path, depth);
    value.name = key.text;
    value.line = line;
    if (is_new) object.children.push_back(std::move(value));
  }

  Value read_string() {
    constexpr unsigned flags =
        rapidjson::kParseStopWhenDoneFlag | rapidjson::kParseValidateEncodingFlag;
    Scalar scalar;
    const auto result =
        rapidjson::GenericReader<AnyUtf, rapidjson::UTF8<>>().Parse<flags>(text_, scalar);
    if (result.IsError()) report_.stop(line_, string_fault(result));
    skip_space();
    return std::move(scalar.value);
  }

  std::string string_fault(const rapidjson::ParseResult& error) {
    // RapidJSON stops in front of a control character, but reads past other mistakes.
    if (error.Offset() == text_.Tell() && text_.Peek() < ' ') {
      return at_line_end() ? "a string on this line has no closing quote"
                           : unexpected_character(text_.Peek()) + " in a string";
    }
    switch (error.Code()) {
      case rapidjson::kParseErrorStringInvalidEncoding:
        return bad_encoding;
      case rapidjson::kParseErrorStringEscapeInvalid:
      case rapidjson::kParseErrorStringUnicodeEscapeInvalidHex:
        return R"(not JSON: write a backslash in a string as \\)";
      default:
        return std::string("not JSON: ") + rapidjson::GetParseError_En(error.Code());
    }
  }

  /// A number, `true`, `false`, `null` or a bare string.
  Value read_word() {
    std::string word;
    while (is_in_word(text_.Peek())) word += static_cast<char>(text_.Take());
    if (word.empty()) stop_at_unexpected();
    Value value = is_bare_string(word) ? Value::of_text(word) : parse_literal(word);
    skip_space();
    return value;
  }

  Value parse_literal(const std::string& word) {
    rapidjson::StringStream stream(word.c_str());
    Scalar scalar;
    scalar.word = word;
    if (const auto result = rapidjson::Reader().Parse(stream, scalar); result.IsError()) {
      const bool overflows = result.Code() == rapidjson::kParseErrorNumberTooBig;
      report_.stop(line_, (overflows ? "not JSON: number overflow in " : "not JSON: unexpected ") +
                              in_quotes(word));
    }
    return std::move(scalar.value);
  }

  bool accept(char32_t mark) {
    if (!take_if(mark)) return false;
    skip_space();
    return true;
  }

  /// Skips white space and comments. Comments are not decoded, so they may be in a legacy encoding.
  void skip_space() {
    last_token_line_ = line_;
    while (!at_end()) {
      if (take_line_end() || take_if(' ') || take_if('\t')) continue;
      if (text_.Peek() == '#' || text_.Peek() == '/') {
        skip_comment();
      } else if (text_.Peek() > 0x7F) {
        unsigned code = 0;
        if (!AnyUtf::Decode(text_, &code)) report_.stop(line_, bad_encoding);
        // Web pages bring no-break spaces, and converting a file can double its byte order mark.
        if (code != U'\u00A0' && code != U'\uFEFF') report_.stop(line_, unexpected_character(code));
      } else {
        return;
      }
    }
  }

  void skip_comment() {
    if (text_.Take() == '#' || take_if('/')) {
      while (!at_line_end()) text_.Take();
      return;
    }
    if (!take_if('*')) report_.stop(line_, unexpected_character('/'));
    const int first_line = line_;
    while (!at_end()) {
      if (!take_line_end() && text_.Take() == '*' && take_if('/')) return;
    }
    report_.stop(first_line, "this comment has no closing */");
  }

  bool take_if(char32_t c) { return text_.Peek() == c && text_.Take() == c; }

  bool take_line_end() {
    const bool has_return = take_if('\r');
    if (!take_if('\n') && !has_return) return false;
    ++line_;
    return true;
  }

  bool at_line_end() { return at_end() || text_.Peek() == '\r' || text_.Peek() == '\n'; }

  /// The stream gives NUL at its end, so a NUL before that would hide the rest of the file.
  bool at_end() {
    if (text_.Peek() != 0) return false;
    if (bytes_.Tell() == bytes_.size_) return true;
    report_.stop(line_, "this line has a NUL character; save the file as UTF-8 text");
  }

  [[noreturn]] void stop_at_unexpected(const std::string& advice = "") {
    if (at_end()) report_.stop(last_token_line_, "the file ends before its brackets are closed");
    report_.stop(line_, unexpected_character(text_.Peek()) + advice);
  }

  rapidjson::MemoryStream bytes_;
  rapidjson::AutoUTFInputStream<char32_t, rapidjson::MemoryStream> text_;
  Report& report_;
  int line_ = 1;
  int last_token_line_ = 1;
};

}  // namespace

Value parse(std::string_view bytes, Report& report) {
  if (bytes.size() > max_file_bytes) report.stop(0, "larger than 1 MB, so not a config");
  return Parser(bytes, report).read_root();
}

}  // namespace mezzo::config
