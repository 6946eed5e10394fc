#include "rewrites/ScaleBackwardCheck.h"

namespace mezzo {

Finding ScaleBackwardCheck::describeEdit(const Decision &Made,
                                         llvm::StringRef Source) const {
  const Site &Subject = *Made.Subject;
  if (Made.What == Action::ConvertBackward)
    return {&Made, "16-bit gradients need a loss scale; call 'mezzo::backward'",
            redirectCall(Subject, "mezzo::backward")};
  if (Made.What == Action::ConvertStep)
    return {&Made,
            "a step must be skipped after an overflow; call 'mezzo::step'",
            redirectCall(Subject, "mezzo::step", /*KeepArguments=*/false)};
  if (Made.What == Action::AttachModel)
    return {&Made,
            "mezzo needs this model's buffers to undo a skipped step; call "
            "'mezzo::attach'",
            {insertStatement(Subject.Gap,
                             "mezzo::attach(" + Subject.Name + ");", Source)}};

  Edits Fix = redirectCall(Subject, "mezzo::clip_grad_norm_");
  // The result must stay a double: it may go to `auto`, std::max or printf.
  if (Subject.Syntax.ResultIsUsed)
    Fix.push_back(appendTo(Subject, ".value()"));
  return {&Made,
          "clipping can run on fused kernels; call 'mezzo::clip_grad_norm_'",
          std::move(Fix)};
}

} // namespace mezzo
