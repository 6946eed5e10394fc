#include "autocast/fusion/graph/tensors.h"

#include "autocast/context.h"
#include "autocast/fusion/graph/schedule.h"
#include "autocast/fusion/graph/scope.h"
#include "autocast/fusion/graph/values.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/product.h"
#include "autocast/fusion/type_changes.h"
#include "autocast/region.h"
#include "env/backends.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast::graph {
namespace {

thread_local int product_deferrals = 0;

std::shared_ptr<NodeExpression> name(const NodePtr& node) {
  auto expression = std::make_shared<NodeExpression>(node);
  if (Scope* scope = Scope::current()) scope->add(node);
  return expression;
}

/// The node for the whole storage of a tensor that has another kind of expression.
NodePtr node_in_place_of(Expression& expression, c10::ScalarType type, bool is_on_cpu) {
  expression.check_inputs();
  const env::ProfiledScope profiled("deferred op", expression.cause());
  const auto* copied = dynamic_cast<const Copied*>(&expression);
  if (copied != nullptr && copied->source().is_non_overlapping_and_dense()) {
    if (const Value source = lazy_value_of(copied->source()))
      return laid_out(source, type, source.strides).node;
  }
  const compat::PlainOps plain;
  const compat::ExcludeKeys no_autocast(c10::autocast_dispatch_keyset);
  // A GPU adds a bias inside the product. The CPU would first copy it to every row.
  const auto* product = dynamic_cast<const Product*>(&expression);
  if (product == nullptr || !product->has_bias() || !is_on_cpu)
    return node_for_storage(expression.compute(type));
  const auto [terms, bias] = product->compute_terms();
  const Value sum = value_over(terms) + value_over(bias.clone());
  return laid_out(rounded(sum, terms.scalar_type()), type, terms.strides()).node;
}

}  // namespace

NodeExpression::NodeExpression(NodePtr node) : node_(std::move(node)) { ++node_->tensors; }

NodeExpression::~NodeExpression() { --node_->tensors; }

at::Tensor NodeExpression::compute(c10::ScalarType type) const {
  return compute_aside(node_).to(type);
}

at::Tensor NodeExpression::release(c10::ScalarType /*type*/) {
  store({{node_, node_->strides}});
  auto lock = lock_graph();
  // Another thread may hold this expression, and be about to take its node.
  if (weak_from_this().use_count() == 1 && node_.use_count() == 1 && !has_aliases(node_->memory))
    return node_->memory;
  lock.unlock();
  // The tensor may be written from now on, and others still need the values that it has.
  return node_->memory.clone();
}

std::shared_ptr<Expression> NodeExpression::converted(c10::ScalarType type) const {
  return name(laid_out(all_of(node_), type, node_->strides).node);
}

at::Tensor NodeExpression::stored_as(c10::ScalarType type) const {
  const auto lock = lock_graph();
  return node_->kind == Kind::memory && node_->type == type ? node_->memory : at::Tensor();
}

bool is_node_type(c10::ScalarType type) {
  return type == c10::kFloat || env::is_16_bit(type) || type == c10::kBool;
}

at::Tensor tensor_for(const Value& value) {
  const Node& node = *value.node;
  return make_lazy(name(value.node), at::TensorOptions(node.type).device(node.stream->device()),
                   value.sizes, value.strides);
}

at::Tensor tensor_over(const at::Tensor& result, c10::IntArrayRef strides) {
  const NodePtr node = node_for_storage(result);
  node->sizes = Sizes(result.sizes());
  node->strides = Sizes(strides);
  if (!have_same_strides(result.sizes(), result.strides(), strides)) {
    node->memory.reset();
    const auto lock = lock_graph();
    publish(*node, result);
  }
  return tensor_for(all_of(node));
}

void rebind(const at::Tensor& tensor, const Value& value) {
  set_expression(tensor, name(laid_out(value, tensor.scalar_type(), tensor.strides()).node));
}

Value lazy_value_of(const at::Tensor& tensor) {
  std::shared_ptr<Expression> expression = any_expression_of(tensor);
  if (!expression) return {};
  if (dynamic_cast<const NodeExpression*>(expression.get()) == nullptr) {
    expression = name(node_in_place_of(*expression, tensor.scalar_type(), tensor.is_cpu()));
    set_expression(tensor, expression);
  }
  return {static_cast<const NodeExpression&>(*expression).node(), Sizes(tensor.sizes()),
          Sizes(tensor.strides()), tensor.storage_offset()};
}

void hold_if_gradient(Context& context, const at::Tensor& tensor) {
  if (current_mode() != RegionMode::off) return;
  Scope* scope = Scope::deferring();
  if (scope != nullptr && expression_of<NodeExpression>(tensor) &&
      context.fusions().apply(Fusion::general, tensor.numel())) {
    scope->hold(tensor);
  }
}

DeferProducts::DeferProducts() { ++product_deferrals; }
DeferProducts::~DeferProducts() { --product_deferrals; }
bool DeferProducts::is_on() { return product_deferrals > 0; }

bool awaits_product(const at::Tensor& tensor) {
  const auto named = expression_of<NodeExpression>(tensor);
  const auto lock = lock_graph();
  return named && awaits_product(named->node());
}

bool is_pending(const at::Tensor& tensor) {
  const std::shared_ptr<Expression> expression = any_expression_of(tensor);
  const auto* named = dynamic_cast<const NodeExpression*>(expression.get());
  if (named == nullptr) return expression != nullptr;
  const auto lock = lock_graph();
  return !named->node()->is_stored();
}

at::Tensor values_to_read(const at::Tensor& tensor) {
  if (const Value value = lazy_value_of(tensor)) return stored_values(value);
  materialize(tensor);
  return tensor;
}

}  // namespace mezzo::detail::autocast::graph
