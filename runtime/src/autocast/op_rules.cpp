#include "autocast/op_rules.h"

#include <initializer_list>
#include <string>

namespace mezzo::detail::autocast {
namespace {

std::unordered_map<std::string_view, Rule> make_rule_table() {
  std::unordered_map<std::string_view, Rule> table;
  const auto add = [&](Rule rule, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) table.emplace(name, rule);
  };
#define MEZZO_OPS(rule, kind, ...) add(Rule::rule, {__VA_ARGS__});
#define MEZZO_TOOL_OPS(kind, ...)
#include "op_table/ops.def"
  return table;
}

}  // namespace

const std::unordered_map<std::string_view, Rule>& rule_table() {
  static const auto* table = new auto(make_rule_table());
  return *table;
}

Rule rule_for(std::string_view name, std::string_view overload) {
  constexpr std::string_view kNamespace = "aten::";
  if (name.substr(0, kNamespace.size()) != kNamespace) return Rule::fp32;
  name.remove_prefix(kNamespace.size());
  const auto& table = rule_table();
  auto found = table.find(std::string(name).append(".").append(overload));
  if (found == table.end()) found = table.find(name);
  return found == table.end() ? Rule::fp32 : found->second;
}

}  // namespace mezzo::detail::autocast
