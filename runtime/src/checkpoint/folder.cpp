#include "checkpoint/folder.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "audit/path_redirection.h"
#include "checkpoint/checksum.h"
#include "checkpoint/context.h"
#include "checkpoint/refusal.h"
#include "checkpoint/safetensors.h"
#include "mezzo/client_state.h"

namespace mezzo::detail::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLatestName = "latest";
constexpr const char* kStagingName = ".mezzo-saving";
/// This file of the staging folder names a tag whose folder may hold files that its manifest does
/// not list.
constexpr const char* kReplacingName = "replacing";
constexpr std::string_view kTensorFileSuffix = ".safetensors";
constexpr size_t kMaxTagBytes = 255;

std::string without_outer_space(const std::string& text) {
  constexpr const char* kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string::npos) return "";
  return text.substr(first, text.find_last_not_of(kSpace) - first + 1);
}

/// Says what is wrong with `tag`, or returns null if it is valid.
const char* fault_of_tag(const std::string& tag) {
  const auto is_control = [](unsigned char byte) { return byte < ' ' || byte == 0x7f; };
  if (without_outer_space(tag).empty()) return "is blank";
  if (without_outer_space(tag) != tag) return "starts or ends with a space";
  if (tag.find_first_of("/\\") != std::string::npos) return "has a slash";
  if (std::any_of(tag.begin(), tag.end(), is_control)) return "has a control character";
  if (tag.size() > kMaxTagBytes) return "is too long for a folder's name";
  if (tag == "." || tag == ".." || tag == kLatestName || tag == kStagingName) return "is reserved";
  return nullptr;
}

std::vector<std::string> names_in(const Path& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator(folder)) {
    names.push_back(entry.path().filename().string());
  }
  std::sort(names.begin(), names.end());
  return names;
}

bool has_manifest(const Path& checkpoint) {
  std::error_code unreadable;
  return fs::exists(checkpoint / kManifestName, unreadable);
}

std::vector<std::string> tags_in(const Path& folder) {
  std::vector<std::string> tags;
  for (const std::string& name : names_in(folder)) {
    if (has_manifest(folder / name)) tags.push_back(name);
  }
  return tags;
}

std::string choice_of_tags(const Path& folder) {
  const std::string tags = listing("tags", tags_in(folder));
  return tags.empty() ? "" : "\nName a tag that is there." + tags;
}

bool is_from_deepspeed(const Path& checkpoint) {
  if (!fs::is_directory(checkpoint)) return false;
  const std::vector<std::string> names = names_in(checkpoint);
  return std::any_of(names.begin(), names.end(), [](const std::string& name) {
    return name.find("_model_states.pt") != std::string::npos ||
           name.find("_optim_states.pt") != std::string::npos;
  });
}

void refuse_if_from_deepspeed(const Path& checkpoint) {
  if (!is_from_deepspeed(checkpoint)) return;
  refuse("'", checkpoint.string(), "' is a DeepSpeed checkpoint, which holds Python pickles.\n",
         "mezzo loads only its own.");
}

std::string latest_tag(const Path& folder) {
  if (!is_present(folder / kLatestName)) {
    refuse_if_from_deepspeed(folder);
    if (has_manifest(folder)) refuse("that is a tag's own folder.\nGive its parent, and the tag.");
    refuse("it has no file 'latest'.\nTo start afresh when nothing has been saved, ask ",
           "mezzo::has_checkpoint first.", choice_of_tags(folder));
  }
  std::string tag = without_outer_space(read_small_file(folder / kLatestName, 2 * kMaxTagBytes));
  if (const char* fault = fault_of_tag(tag)) {
    refuse("'latest' is corrupt: the tag in it ", fault, ".", choice_of_tags(folder));
  }
  if (!fs::exists(folder / tag)) {
    refuse("'latest' names '", tag, "', which is not there.", choice_of_tags(folder));
  }
  return tag;
}

bool is_tensor_file_name(std::string_view name) {
  for (const std::string_view prefix : {"model-", "state-"}) {
    const size_t suffix = prefix.size() + kChecksumDigits;
    if (name.substr(0, prefix.size()) == prefix &&
        name.find_first_not_of("0123456789abcdef", prefix.size()) == suffix &&
        name.substr(suffix) == kTensorFileSuffix) {
      return true;
    }
  }
  return false;
}

void remove_unlisted_tensor_files(const Path& checkpoint) {
  Manifest manifest;
  try {
    manifest = read_manifest(checkpoint);
  } catch (const std::runtime_error&) {
    return;  // Any of the files may be one that it lists.
  }
  // The manifest that no longer needs them must reach the disk first.
  sync_folder(checkpoint);
  for (const std::string& name : names_in(checkpoint)) {
    if (is_tensor_file_name(name) && manifest.files.count(name) == 0) fs::remove(checkpoint / name);
  }
}

}  // namespace

void check_tag(const std::string& tag) {
  if (const char* fault = fault_of_tag(tag)) {
    refuse("the tag '", tag, "' ", fault, ".\nA tag is one folder's name, such as 'epoch3'.");
  }
}

std::string find_tag(const Path& folder, const std::string& tag) {
  if (!tag.empty()) check_tag(tag);
  std::string found = tag.empty() ? latest_tag(folder) : tag;
  const Path checkpoint = folder / found;
  if (!fs::exists(checkpoint)) refuse("it has no tag '", found, "'.", choice_of_tags(folder));
  if (!fs::exists(checkpoint / kManifestName)) {
    refuse_if_from_deepspeed(checkpoint);
    refuse("'", found, "' is not a checkpoint: it has no '", kManifestName, "'.");
  }
  return found;
}

StagedCheckpoint::StagedCheckpoint(const Path& folder, std::string tag)
    : lock_(folder, FileLock::For::writing),
      folder_(folder),
      tag_(std::move(tag)),
      staging_(folder / kStagingName),
      draft_(staging_ / "checkpoint") {
  const auto is_present_but_not = [](fs::file_type type, const Path& path) {
    return is_present(path) && fs::symlink_status(path).type() != type;
  };
  const Path target = folder_ / tag_;
  if (is_present(target) && !has_manifest(target) &&
      (is_present_but_not(fs::file_type::directory, target) || !fs::is_empty(target))) {
    refuse("something that is not a mezzo checkpoint has that name.\nChoose another tag.");
  }
  if (is_present_but_not(fs::file_type::regular, folder_ / kLatestName)) {
    refuse("'", (folder_ / kLatestName).string(), "' is not a regular file.\nMove it away.");
  }
  if (is_present_but_not(fs::file_type::directory, staging_)) {
    refuse("'", staging_.string(), "' is not a folder.\nMove it away.");
  }
  fs::create_directory(staging_);
  clear_staging();
  fs::create_directory(draft_);
}

StagedCheckpoint::~StagedCheckpoint() {
  try {
    clear_staging();
    // Until there is a `latest`, the empty folder tells has_checkpoint that none was lost.
    if (is_present(folder_ / kLatestName) || tags_in(folder_).empty()) fs::remove(staging_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next save tries again.
  }
}

void StagedCheckpoint::write(const std::string& role, const TensorList& tensors,
                             Manifest& manifest) {
  OutputFile file(draft_ / role);
  FileDigest digest = write_safetensors(file, tensors.entries());
  file.finish();
  std::string checksums = digest.header_checksum;
  for (const auto& tensor : digest.tensor_checksums) checksums += tensor.second;
  const std::string name = c10::str(role, "-", checksum_of(checksums), kTensorFileSuffix);
  fs::rename(draft_ / role, draft_ / name);
  manifest.files[name] = std::move(digest);
  manifest.forms.insert(tensors.forms().begin(), tensors.forms().end());
}

void StagedCheckpoint::publish(const Manifest& manifest) {
  write_new_file(draft_ / kManifestName, manifest_text(manifest));
  // Read it back, so that a manifest that cannot be loaded never replaces a good one.
  read_manifest(draft_);
  write_new_file(staging_ / kLatestName, tag_);
  const Path target = folder_ / tag_;
  if (has_manifest(target)) {
    write_new_file(staging_ / kReplacingName, tag_);
    for (const auto& file : manifest.files) fs::rename(draft_ / file.first, target / file.first);
    sync_folder(target);
    fs::rename(draft_ / kManifestName, target / kManifestName);
    sync_folder(target);
  } else {
    sync_folder(draft_);
    fs::rename(draft_, target);
    sync_folder(folder_);
  }
  fs::rename(staging_ / kLatestName, folder_ / kLatestName);
  sync_folder(folder_);
}

void StagedCheckpoint::clear_staging() {
  if (is_present(staging_ / kReplacingName)) {
    const std::string replaced = read_small_file(staging_ / kReplacingName, kMaxTagBytes);
    if (fault_of_tag(replaced) == nullptr) remove_unlisted_tensor_files(folder_ / replaced);
  }
  fs::remove_all(draft_);
  fs::remove(staging_ / kLatestName);
  fs::remove(staging_ / kReplacingName);
}

bool has_checkpoint(Context& context, const std::string& folder) {
  return attempt("look for a checkpoint in '" + folder + "'", [&] {
    const Path path = audit::path_to_read(context, folder);
    if (!std::filesystem::is_directory(path)) return false;
    if (is_present(path / kLatestName) || has_manifest(path)) return true;
    return !is_present(path / kStagingName) && !tags_in(path).empty();
  });
}

}  // namespace mezzo::detail::checkpoint
