#include "config/wording.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace mezzo::config {
namespace {

constexpr size_t longest_quotation = 80;

/// Edit distance in which a swap of neighbours costs 1 and a replaced letter 2. So a key with a
/// word left out is nearer than a key with a different word.
size_t edit_distance(const std::string& a, const std::string& b) {
  std::vector<size_t> older(b.size() + 1), previous(b.size() + 1), row(b.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (size_t i = 1; i <= a.size(); ++i) {
    older.swap(previous);
    previous.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = previous[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 2);
      row[j] = std::min({previous[j] + 1, row[j - 1] + 1, replaced});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], older[j - 2] + 1);
      }
    }
  }
  return row.back();
}

size_t distance_ignoring_case(std::string_view word, std::string_view choice) {
  return edit_distance(lowercase(word.substr(0, longest_quotation)), lowercase(choice));
}

std::string nearest(std::string_view word, const Names& choices) {
  std::string best;
  size_t least = std::numeric_limits<size_t>::max();
  for (const std::string& choice : choices) {
    const size_t edits = distance_ignoring_case(word, choice);
    if (edits >= least) continue;
    least = edits;
    best = choice;
  }
  return best;
}

}  // namespace

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return lower;
}

std::string spelled_as_in(const Names& choices, std::string_view word) {
  for (const std::string& choice : choices) {
    if (lowercase(choice) == lowercase(word)) return choice;
  }
  return "";
}

std::string printable(std::string_view text) {
  size_t length = std::min(text.size(), longest_quotation);
  while (length < text.size() && (text[length] & 0xC0) == 0x80) ++length;  // Whole characters.
  std::string shown(text.substr(0, length));
  std::replace_if(shown.begin(), shown.end(), [](unsigned char c) { return c < ' '; }, '?');
  return length < text.size() ? shown + "..." : shown;
}

std::string in_quotes(std::string_view text) { return '"' + printable(text) + '"'; }

std::string either(const Names& names) {
  std::string text;
  for (size_t i = 0; i < names.size(); ++i) {
    if (i > 0) text += i + 1 == names.size() ? " or " : ", ";
    text += in_quotes(names[i]);
  }
  return text;
}

std::optional<std::string> likely_meant(std::string_view word, const Names& choices) {
  const size_t allowed = std::max<size_t>(2, std::min(word.size(), longest_quotation) / 3);
  std::string best = nearest(word, choices);
  if (distance_ignoring_case(word, best) > allowed) return std::nullopt;
  return best;
}

std::string suggestion(std::string_view word, const Names& choices) {
  if (const auto meant = likely_meant(word, choices)) {
    return "did you mean " + in_quotes(*meant) + "?";
  }
  return "the nearest choice is " + in_quotes(nearest(word, choices));
}

}  // namespace mezzo::config
