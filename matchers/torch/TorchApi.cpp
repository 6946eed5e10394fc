#include "matchers/torch/TorchApi.h"

#include "matchers/torch/TorchTypes.h"
#include "clang/ASTMatchers/ASTMatchFinder.h"
#include "llvm/ADT/StringMap.h"

using namespace clang;
using namespace clang::ast_matchers;

namespace mezzo {
namespace {

using FunctionMatcher = ast_matchers::internal::Matcher<FunctionDecl>;
using NameMatcher = ast_matchers::internal::Matcher<NamedDecl>;

AST_MATCHER_P(CXXRecordDecl, isKindOf, StringRef, Name) {
  return isOrDerivesFrom(&Node, Name);
}

AST_MATCHER_P(NamedDecl, hasBaseNameEnding, StringRef, Suffix) {
  return Node.getIdentifier() && Node.getName().ends_with(Suffix);
}

AST_MATCHER(Decl, isInTorchNamespace) { return isInTorch(Node); }

AST_MATCHER(NamedDecl, hasProductName) {
  return Node.getIdentifier() && opKindNamed(Node.getName()) == OpKind::Product;
}

FunctionMatcher methodOf(StringRef Class, const NameMatcher &Name) {
  return functionDecl(cxxMethodDecl(Name, ofClass(isKindOf(Class))));
}

FunctionMatcher tensorMethod(const NameMatcher &Name) {
  return methodOf("at::TensorBase", Name);
}

/// An op, as a free function or as a method of Tensor.
FunctionMatcher op(const NameMatcher &Name) {
  return functionDecl(
      anyOf(tensorMethod(Name),
            allOf(Name, unless(cxxMethodDecl()), isInTorchNamespace())));
}

FunctionMatcher
forwardOf(const ast_matchers::internal::Matcher<CXXRecordDecl> &Class) {
  return functionDecl(cxxMethodDecl(
      hasAnyName("forward", "any_forward", "forward_with_packed_input",
                 "log_prob", "predict"),
      ofClass(cxxRecordDecl(isInTorchNamespace(), Class))));
}

/// A module's or an optimizer's own way to save or load.
FunctionMatcher archiveMethod(StringRef Name) {
  return functionDecl(
      cxxMethodDecl(isVirtual(), isInTorchNamespace()),
      anyOf(methodOf("torch::nn::Module", hasName(Name)),
            methodOf("torch::optim::Optimizer", hasName(Name))));
}

FunctionMatcher engineMethod(StringRef Name) {
  return methodOf("mezzo::EngineBase", hasName(Name));
}

/// The first rule that matches decides.
std::vector<std::pair<Api, FunctionMatcher>> makeRules() {
  return {
      {Api::Layer,
       forwardOf(matchesName(
           "^::torch::nn::(Linear|Bilinear|Conv|RNN|LSTM|GRU|MultiheadAttention"
           "|Transformer|AdaptiveLogSoftmax|BatchNorm|InstanceNorm)"))},
      {Api::LightLayer,
       forwardOf(
           matchesName("^::torch::nn::(Embedding|LayerNorm|GroupNorm|PReLU)"))},
      {Api::Container, forwardOf(hasAnyName("SequentialImpl", "AnyModule"))},
      {Api::Loss, forwardOf(hasBaseNameEnding("LossImpl"))},
      {Api::Functional, methodOf("torch::nn::FunctionalImpl",
                                 hasAnyName("forward", "operator()"))},
      {Api::ScriptedModule,
       functionDecl(anyOf(
           methodOf("torch::jit::Object", hasAnyName("forward", "run_method")),
           methodOf("torch::jit::Method", hasName("operator()"))))},
      {Api::Product, op(hasProductName())},
      {Api::Loss,
       op(namedDecl(
           anyOf(hasBaseNameEnding("_loss"),
                 hasAnyName("cross_entropy", "binary_cross_entropy",
                            "binary_cross_entropy_with_logits", "kl_div"))))},
      {Api::Parameters, methodOf("torch::nn::Module",
                                 hasAnyName("parameters", "named_parameters"))},

      {Api::Weights,
       functionDecl(anyOf(
           methodOf("torch::optim::OptimizerParamGroup", hasName("params")),
           methodOf("torch::optim::Optimizer", hasName("parameters")),
           methodOf("torch::jit::Module",
                    hasAnyName("parameters", "named_parameters"))))},
      {Api::Register,
       methodOf("torch::nn::Module",
                hasAnyName("register_parameter", "register_module",
                           "replace_module"))},
      {Api::NormWithoutWeights,
       functionDecl(cxxMethodDecl(hasAnyName("affine", "elementwise_affine"),
                                  isInTorchNamespace()))},

      {Api::LegacyType, tensorMethod(hasName("type"))},
      {Api::RawAccess, tensorMethod(hasAnyName(
                           "data_ptr", "const_data_ptr", "mutable_data_ptr",
                           "accessor", "packed_accessor32", "packed_accessor64",
                           "generic_packed_accessor", "storage"))},
      {Api::Save, functionDecl(anyOf(op(hasAnyName("save", "pickle_save")),
                                     archiveMethod("save")))},
      {Api::Load,
       functionDecl(anyOf(hasName("::torch::load"), archiveMethod("load"),
                          methodOf("torch::serialize::InputArchive",
                                   hasAnyName("read", "try_read"))))},
      {Api::Extract,
       functionDecl(hasOverloadedOperatorName(">>"), isInTorchNamespace(),
                    hasParameter(0, hasType(references(cxxRecordDecl(isKindOf(
                                        "torch::serialize::InputArchive"))))))},
      {Api::ArchiveWrite,
       methodOf("torch::serialize::OutputArchive", hasName("write"))},
      {Api::ArchiveSaveTo,
       methodOf("torch::serialize::OutputArchive", hasName("save_to"))},
      {Api::Inserter,
       functionDecl(hasAnyName("::std::back_inserter", "::std::front_inserter",
                               "::std::inserter"))},
      {Api::FromBlob, op(hasName("from_blob"))},
      {Api::SensitiveInPlace,
       op(hasAnyName("sigmoid_", "tanh_", "exp_", "log_", "pow_", "square_",
                     "cumsum_", "reciprocal_", "rsqrt_"))},
      {Api::SetData, tensorMethod(hasName("set_data"))},
      {Api::AutogradApply,
       methodOf("torch::autograd::Function", hasName("apply"))},
      {Api::Threads,
       functionDecl(hasAnyName("::std::async", "::std::thread::thread",
                               "::std::jthread::jthread", "::at::launch",
                               "::at::parallel_for", "::at::intraop_launch",
                               "::std::packaged_task::packaged_task",
                               "::std::condition_variable::notify_one",
                               "::std::condition_variable::notify_all"))},

      {Api::Backward,
       functionDecl(anyOf(tensorMethod(hasName("backward")),
                          hasName("::torch::autograd::backward")))},
      {Api::AutogradGrad, functionDecl(hasName("::torch::autograd::grad"))},
      {Api::ClipNorm,
       functionDecl(hasName("::torch::nn::utils::clip_grad_norm_"))},
      {Api::ClipValue,
       functionDecl(hasName("::torch::nn::utils::clip_grad_value_"))},
      {Api::Step,
       functionDecl(
           methodOf("torch::optim::Optimizer", hasName("step")),
           cxxMethodDecl(
               isVirtual(), parameterCountIs(1),
               hasParameter(0, hasType(hasCanonicalType(hasDeclaration(
                                   namedDecl(hasName("::std::function"))))))))},
      {Api::ReadGradient, tensorMethod(hasAnyName("grad", "mutable_grad"))},
      {Api::RequireGradient,
       functionDecl(anyOf(
           tensorMethod(hasAnyName("requires_grad_", "set_requires_grad")),
           allOf(hasAnyName("::c10::requires_grad",
                            "::c10::TensorOptions::requires_grad"),
                 parameterCountIs(1))))},
      {Api::ReplaceNan, op(hasAnyName("nan_to_num", "nan_to_num_"))},
      {Api::RetainGradient, tensorMethod(hasName("retain_grad"))},
      {Api::RegisterHook, tensorMethod(hasName("register_hook"))},

      {Api::MakeLoader,
       functionDecl(hasName("::torch::data::make_data_loader"))},
      {Api::BeginPass,
       functionDecl(
           anyOf(methodOf("torch::data::DataLoaderBase", hasName("begin")),
                 methodOf("mezzo::detail::WatchedPass", hasName("begin"))))},
      {Api::ReadBatch, methodOf("torch::data::Iterator",
                                hasAnyName("operator*", "operator->"))},

      {Api::ModuleTo, methodOf("torch::nn::Module", hasName("to"))},
      {Api::DefaultDtype, functionDecl(hasName("::c10::set_default_dtype"))},
      {Api::AutocastSwitch,
       functionDecl(anyOf(
           matchesName("^::at::autocast::(set|is)_(autocast_|cpu_)?enabled$"),
           matchesName("^::at::autocast::get_autocast_([cg]pu_)?dtype$")))},
      {Api::AmpOp, op(matchesName("::_amp_"))},
      {Api::GraphCapture,
       methodOf("at::cuda::CUDAGraph", hasName("capture_begin"))},

      // In `mezzo::autocast().around(x)` the second call is the region.
      {Api::MezzoOther,
       functionDecl(hasAnyName("::mezzo::autocast", "::mezzo::fp32"),
                    unless(isTemplateInstantiation()))},
      {Api::MezzoRegion,
       functionDecl(anyOf(hasAnyName("::mezzo::autocast",
                                     "::mezzo::detail::OpenAutocast::around",
                                     "::mezzo::AutocastGuard::AutocastGuard"),
                          engineMethod("run")))},
      {Api::MezzoIsland,
       functionDecl(hasAnyName("::mezzo::fp32",
                               "::mezzo::detail::OpenFp32::around",
                               "::mezzo::Fp32Guard::Fp32Guard"))},
      {Api::MezzoAttach, functionDecl(hasName("::mezzo::attach"))},
      {Api::MezzoBackward,
       functionDecl(
           anyOf(hasAnyName("::mezzo::backward", "::mezzo::checked_backward"),
                 engineMethod("backward")))},
      {Api::MezzoClip, functionDecl(hasName("::mezzo::clip_grad_norm_"))},
      {Api::MezzoStep,
       functionDecl(anyOf(hasAnyName("::mezzo::step", "::mezzo::clip_and_step"),
                          engineMethod("step")))},
      {Api::MezzoGrad, functionDecl(hasName("::mezzo::grad"))},
      {Api::MezzoLowerWeights, functionDecl(hasName("::mezzo::lower_weights"))},
      {Api::MezzoLower,
       functionDecl(hasAnyName("::mezzo::lower", "::mezzo::dtype"))},
      {Api::MezzoUpcast,
       functionDecl(hasAnyName("::mezzo::upcast", "::mezzo::weight",
                               "::mezzo::weights"))},
      {Api::MezzoCast, functionDecl(hasName("::mezzo::cast"))},
      {Api::MezzoLoader, functionDecl(hasName("::mezzo::make_data_loader"))},
      {Api::MezzoDevice, functionDecl(hasName("::mezzo::device"))},
      {Api::MezzoRank,
       functionDecl(hasAnyName("::mezzo::rank", "::mezzo::local_rank"))},
      {Api::MezzoReckoning,
       functionDecl(hasAnyName("::mezzo::world_size", "::mezzo::average",
                               "::mezzo::global_count", "::mezzo::global_mean",
                               "::mezzo::global_sum"))},
      {Api::MezzoShard, functionDecl(hasName("::mezzo::shard"))},
      {Api::MezzoSwitch,
       functionDecl(matchesName("^::mezzo::set_.*autocast_enabled$"))},
      {Api::MezzoOther,
       functionDecl(matchesName("^::mezzo::"), unless(cxxMethodDecl()))},
  };
}

const DeclContext *findNamespace(const DeclContext *Scope, StringRef Name,
                                 ASTContext &Context) {
  return Scope ? Scope->lookup(&Context.Idents.get(Name))
                     .find_first<NamespaceDecl>()
               : nullptr;
}

} // namespace

static llvm::StringMap<OpKind> makeOpTable() {
  llvm::StringMap<OpKind> Table;
  const auto Add = [&](OpKind Kind, std::initializer_list<StringRef> Names) {
    for (const StringRef Name : Names)
      Table[Name] = Kind;
  };
#define MEZZO_TOOL_OPS(Kind, ...) Add(OpKind::Kind, {__VA_ARGS__});
#define MEZZO_OPS(Rule, Kind, ...) MEZZO_TOOL_OPS(Kind, __VA_ARGS__)
#include "op_table/ops.def"
  return Table;
}

OpKind opKindNamed(StringRef Name) {
  static const llvm::StringMap<OpKind> Table = makeOpTable();
  const auto Found = Table.find(Name);
  if (Found != Table.end())
    return Found->second;
  return Name.ends_with("_") ? OpKind::Write : OpKind::Other;
}

bool isInTorch(const Decl &Declaration) {
  StringRef Outermost;
  for (const DeclContext *Scope = Declaration.getDeclContext(); Scope;
       Scope = Scope->getParent())
    if (const auto *Namespace = dyn_cast<NamespaceDecl>(Scope))
      Outermost = Namespace->getName();
  return Outermost == "at" || Outermost == "torch";
}

SmallVector<const FunctionDecl *> forwardsOf(const CXXRecordDecl &Module) {
  SmallVector<const FunctionDecl *> Forwards;
  if (!Module.hasDefinition())
    return Forwards;
  for (const NamedDecl *Member : Module.getDefinition()->lookup(
           &Module.getASTContext().Idents.get("forward")))
    if (const auto *Method = dyn_cast<CXXMethodDecl>(Member))
      Forwards.push_back(Method);
  if (Forwards.empty())
    for (const CXXBaseSpecifier &Base : Module.bases())
      if (const CXXRecordDecl *Class = classOf(Base.getType()))
        llvm::append_range(Forwards, forwardsOf(*Class));
  return Forwards;
}

Api TorchApi::of(const FunctionDecl *Function) {
  if (!Function)
    return Api::None;
  const auto [Entry, IsNew] = Known.try_emplace(Function, Api::None);
  if (!IsNew)
    return Entry->second;
  static const auto Rules = makeRules();
  for (const auto &[Meaning, Matcher] : Rules)
    if (!match(functionDecl(Matcher), *Function, Context).empty())
      return Entry->second = Meaning;
  return Api::None;
}

Api TorchApi::ofCall(const Expr *Expression) {
  const auto *Call = dyn_cast_or_null<CallExpr>(Expression);
  return Call ? of(calleeOf(*Call)) : Api::None;
}

StringRef TorchApi::dtypeOf(const Expr &Expression) const {
  // Conversions to an optional, to TensorOptions and to TypeMeta are implicit.
  const Expr *Value = Expression.IgnoreUnlessSpelledInSource();
  if (const auto *Call = dyn_cast<CallExpr>(Value))
    return isTensor(Call->getType()) ? "" : dtypeIn(*Call);
  const auto *Enum = Value->getType()->getAs<EnumType>();
  Expr::EvalResult Result;
  if (!Enum || Enum->getDecl()->getName() != "ScalarType" ||
      Value->isValueDependent() || !Value->EvaluateAsInt(Result, Context))
    return "";
  for (const EnumConstantDecl *Constant : Enum->getDecl()->enumerators())
    if (llvm::APSInt::isSameValue(Constant->getInitVal(), Result.Val.getInt()))
      return Constant->getName();
  return "";
}

StringRef TorchApi::dtypeIn(const CallExpr &Call) const {
  for (const Expr *Argument : Call.arguments())
    if (const StringRef Name = dtypeOf(*Argument); !Name.empty())
      return Name;
  return "";
}

SmallVector<const CXXRecordDecl *> TorchApi::containedModules() const {
  // However a module gets into a container, it ends in an AnyModuleHolder.
  const DeclContext *Namespace = findNamespace(
      findNamespace(Context.getTranslationUnitDecl(), "torch", Context), "nn",
      Context);
  const auto *Holder =
      Namespace ? Namespace->lookup(&Context.Idents.get("AnyModuleHolder"))
                      .find_first<ClassTemplateDecl>()
                : nullptr;
  SmallVector<const CXXRecordDecl *> Modules;
  if (Holder)
    for (const auto *Instance : Holder->specializations())
      if (const auto *Class =
              classOf(Instance->getTemplateArgs()[0].getAsType()))
        Modules.push_back(Class);
  return Modules;
}

} // namespace mezzo
