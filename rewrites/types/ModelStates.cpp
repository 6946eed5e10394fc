#include "rewrites/types/ModelStates.h"

using namespace llvm;

namespace mezzo {

const TypedValue *ModelStates::find(StringRef Path) const {
  for (; Known && !Path.empty(); Path = Path.contains(PathSeparator)
                                            ? Path.rsplit(PathSeparator).first
                                            : "")
    if (const auto Found = Known->find(Path); Found != Known->end())
      return &Found->second;
  return nullptr;
}

void ModelStates::set(StringRef Path, const TypedValue &Weights) {
  auto Next =
      Known ? std::make_shared<Paths>(*Known) : std::make_shared<Paths>();
  const std::string Inside = Path.str() + PathSeparator;
  for (auto Part = Next->lower_bound(Inside);
       Part != Next->end() && StringRef(Part->first).starts_with(Inside);)
    Part = Next->erase(Part);
  (*Next)[Path.str()] = Weights;
  // The step `*` may mean this very part, so its type is now unknown.
  for (StringRef Whole = Path; Whole.contains(PathSeparator);) {
    Whole = Whole.rsplit(PathSeparator).first;
    (*Next)[Whole.str() + PathSeparator + "*"] = TypedValue();
  }
  Known = std::move(Next);
}

bool ModelStates::join(const ModelStates &Other) {
  if (Known == Other.Known || !Known)
    return false;
  auto Next = std::make_shared<Paths>(*Known);
  if (Other.Known)
    for (const auto &[Path, Unused] : *Other.Known)
      if (const TypedValue *Here = find(Path))
        Next->try_emplace(Path, *Here);
  bool HasChanged = false;
  for (auto &[Path, Weights] : *Next) {
    const TypedValue *There = Other.find(Path);
    HasChanged |= Weights.join(There ? *There : TypedValue());
  }
  if (HasChanged)
    Known = std::move(Next);
  return HasChanged;
}

} // namespace mezzo
