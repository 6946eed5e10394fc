#include "mezzo/weight_files.h"

#include "api/context.h"
#include "autocast/region.h"
#include "checkpoint/checkpoint.h"
#include "mezzo/error.h"

namespace mezzo {

void export_weights(detail::ConstModelRef model, const std::string& path,
                    const ExportOptions& options) {
  if (model.module == nullptr) throw Error("mezzo::export_weights was given a null model");
  detail::Context& context = detail::current_context();
  const detail::autocast::OutsideRegions outside(context);
  detail::checkpoint::export_weights(context, *model.module, path, options);
}

UnmatchedNames load_safetensors(detail::ConstModelRef model, const std::string& path,
                                const SafetensorsOptions& options) {
  if (model.module == nullptr) throw Error("mezzo::load_safetensors was given a null model");
  detail::Context& context = detail::current_context();
  const detail::autocast::OutsideRegions outside(context);
  return detail::checkpoint::load_safetensors(context, *model.module, path, options);
}

}  // namespace mezzo
