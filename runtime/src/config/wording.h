// The pieces of messages: quotations, lists and suggestions.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mezzo::config {

using Names = std::vector<std::string>;

std::string lowercase(std::string_view text);

/// The one of `choices` that is `word` in any case. Empty if there is none.
std::string spelled_as_in(const Names& choices, std::string_view word);
/// Short enough for a message, and without control characters.
std::string printable(std::string_view text);
std::string in_quotes(std::string_view text);
/// `"a", "b" or "c"`
std::string either(const Names& names);

/// The choice that is the fewest edits away, ignoring case, if it is near enough for `word` to be a
/// slip. `choices` must not be empty.
std::optional<std::string> likely_meant(std::string_view word, const Names& choices);
/// A clause that names the nearest choice.
std::string suggestion(std::string_view word, const Names& choices);

}  // namespace mezzo::config
