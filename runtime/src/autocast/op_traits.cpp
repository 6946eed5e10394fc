#include "autocast/op_traits.h"

#include <string_view>
#include <unordered_map>

#include "torch_compat/per_op.h"

namespace mezzo::detail::autocast {
namespace {

bool is_constant(const c10::Argument& argument) {
  c10::TypePtr type = argument.type();
  if (const auto optional = type->cast<c10::OptionalType>()) type = optional->getElementType();
  return type->kind() == c10::TypeKind::NumberType ||
         (type->kind() == c10::TypeKind::FloatType && argument.name() == "value");
}

void find_mask(const c10::FunctionSchema& schema, OpTraits& traits) {
  static const std::unordered_map<std::string_view, const char*> mask_names{
      {"aten::add_", "other"},        {"aten::sub_", "other"},
      {"aten::baddbmm", "self"},      {"aten::fill_", "value"},
      {"aten::index_fill_", "value"}, {"aten::masked_fill_", "value"},
      {"aten::index_put_", "values"}, {"aten::scaled_dot_product_attention", "attn_mask"}};
  const auto found = mask_names.find(schema.name());
  if (found == mask_names.end()) return;
  traits.mask = schema.argumentIndexWithName(found->second);
  traits.subtracts_mask = schema.name() == "aten::sub_";
  if (traits.rule == Rule::arithmetic) traits.mask_factor = schema.argumentIndexWithName("alpha");
}

OpTraits read_traits(const c10::OperatorHandle& op) {
  const c10::FunctionSchema& schema = op.schema();
  OpTraits traits;
  traits.rule = rule_for(schema.name(), schema.overload_name());
  traits.name = schema.name().substr(schema.name().rfind("aten::", 0) == 0 ? 6 : 0);
  std::string unwritten = schema.name();
  if (unwritten.back() == '_') unwritten.pop_back();
  traits.unwritten_rule = rule_for(unwritten, schema.overload_name());
  traits.is_sum = unwritten == "aten::add" || unwritten == "aten::sub";
  traits.clamps = unwritten == "aten::hardtanh" || unwritten == "aten::threshold";
  traits.only_reshapes = op.hasTag(at::Tag::inplace_view) || traits.name == "requires_grad_";
  traits.product = product_form_of(schema);
  for (size_t i = 0; i < schema.arguments().size(); ++i) {
    const c10::Argument& argument = schema.arguments()[i];
    const std::string& name = argument.name();
    if (name == "running_mean" || name == "running_var") {
      traits.statistics.push_back(i);
    } else if (name == "training" || name == "use_input_stats") {
      traits.updates_statistics = i;
    } else if (name == "dtype") {
      traits.dtype = i;
    } else if (name == "dropout" || name == "dropout_p" ||
               (name == "p" && traits.name.find("dropout") != std::string::npos)) {
      traits.dropout = i;
    } else if (name == "train") {
      traits.train = i;
    } else if (name == "reduction" && argument.type()->kind() == c10::TypeKind::IntType) {
      traits.reduction = i;
    } else if (is_constant(argument)) {
      traits.constants.push_back(i);
    } else if (const c10::AliasInfo* alias = argument.alias_info()) {
      if (alias->isWrite()) {
        traits.written.push_back(i);
      } else {
        traits.is_view = true;
      }
    }
  }
  find_mask(schema, traits);
  traits.may_make_scores = schema.name() == "aten::bmm" && schema.overload_name().empty();
  traits.fused = fused_form_of(schema);
  return traits;
}

}  // namespace

const OpTraits& traits_of(const c10::OperatorHandle& op) {
  return compat::remembered<read_traits>(op);
}

}  // namespace mezzo::detail::autocast
