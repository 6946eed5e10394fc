#include "checkpoint/folder.h"

#include <c10/util/ScopeExit.h>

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

constexpr const char* kStagingName = ".mezzo-saving";
/// This file of the staging folder names a tag whose folder may hold files that its manifest does
/// not list.
constexpr const char* kReplacingName = "replacing";
/// This one names a tag that is being removed.
constexpr const char* kRemovingName = "removing";
constexpr std::string_view kPartsPrefix = "parts-";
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

/// The manifest has gone first, so that no load finds a part of the checkpoint.
void remove_remains(const Path& checkpoint) {
  if (!fs::is_directory(checkpoint) || has_manifest(checkpoint)) return;
  for (const std::string& name : names_in(checkpoint)) {
    if (is_tensor_file_name(name)) fs::remove(checkpoint / name);
  }
  if (fs::is_empty(checkpoint)) fs::remove(checkpoint);
}

void remove_parts(const Path& staging) {
  std::error_code failure;
  std::vector<Path> found;
  for (fs::directory_iterator each(staging, failure), end; each != end; each.increment(failure)) {
    if (each->path().filename().string().rfind(kPartsPrefix, 0) == 0) found.push_back(*each);
  }
  for (const Path& parts : found) fs::remove_all(parts, failure);
}

/// The checkpoints that were saved with `keep_last`, oldest first.
std::vector<std::pair<int64_t, std::string>> rotation_in(const Path& folder) {
  std::vector<std::pair<int64_t, std::string>> rotation;
  for (const std::string& tag : tags_in(folder)) {
    // A link is the user's name for one of the others.
    if (fs::is_symlink(folder / tag)) continue;
    try {
      const int64_t number = read_manifest(folder / tag).rotation;
      if (number > 0) rotation.emplace_back(number, tag);
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it may be any save's.
    }
  }
  std::sort(rotation.begin(), rotation.end());
  return rotation;
}

}  // namespace

Path parts_path(const Path& folder, uint64_t number) {
  return folder / kStagingName / c10::str(kPartsPrefix, number);
}

std::pair<std::string, FileDigest> write_tensor_file(const Path& folder, const std::string& role,
                                                     int rank, std::vector<NamedTensor> tensors,
                                                     bool syncs) {
  const Path unnamed = folder / c10::str(role, rank);
  OutputFile file(unnamed);
  FileDigest digest = write_safetensors(file, std::move(tensors));
  syncs ? file.finish() : file.close();
  std::string checksums = digest.header_checksum;
  for (const auto& tensor : digest.tensor_checksums) checksums += tensor.second;
  std::string name = c10::str(role, "-", checksum_of(checksums), kTensorFileSuffix);
  fs::rename(unnamed, folder / name);
  return {std::move(name), std::move(digest)};
}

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
  // A dead save may have been removing this very tag.
  if (fs::symlink_status(staging_).type() == fs::file_type::directory) {
    clear_staging();
    remove_parts(staging_);
  }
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
  fs::create_directory(draft_);
}

StagedCheckpoint::~StagedCheckpoint() {
  try {
    // This lets the other ranks go on, so no other failure may keep it from happening.
    const auto release = c10::make_scope_exit([&] { remove_parts(staging_); });
    clear_staging();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next save tries again.
  }
  try {
    // Until there is a `latest`, the empty folder tells has_checkpoint that none was lost.
    if (is_present(folder_ / kLatestName) || tags_in(folder_).empty()) fs::remove(staging_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): likewise.
  }
}

void StagedCheckpoint::publish(Manifest& manifest, int64_t keep_last) {
  std::vector<std::string> older;
  if (keep_last > 0) {
    manifest.rotation = 1;
    for (const auto& [number, tag] : rotation_in(folder_)) {
      manifest.rotation = number + 1;
      if (tag != tag_) older.push_back(tag);
    }
  }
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
  for (size_t i = 0; i + keep_last <= older.size() && keep_last > 0; ++i)
    remove_checkpoint(older[i]);
}

void StagedCheckpoint::remove_checkpoint(const std::string& tag) {
  write_new_file(staging_ / kRemovingName, tag);
  fs::remove(folder_ / tag / kManifestName);
  sync_folder(folder_ / tag);
  remove_remains(folder_ / tag);
  fs::remove(staging_ / kRemovingName);
}

void StagedCheckpoint::clear_staging() {
  if (is_present(staging_ / kReplacingName)) {
    const std::string replaced = read_small_file(staging_ / kReplacingName, kMaxTagBytes);
    if (fault_of_tag(replaced) == nullptr) remove_unlisted_tensor_files(folder_ / replaced);
  }
  fs::remove_all(draft_);
  fs::remove(staging_ / kLatestName);
  fs::remove(staging_ / kReplacingName);
  if (is_present(staging_ / kRemovingName)) {
    const std::string removed = read_small_file(staging_ / kRemovingName, kMaxTagBytes);
    if (fault_of_tag(removed) == nullptr) remove_remains(folder_ / removed);
    fs::remove(staging_ / kRemovingName);
  }
}

bool has_checkpoint(Context& context, const std::string& folder) {
  context.background_save.wait();
  return attempt("look for a checkpoint in '" + folder + "'", [&] {
    const Path path = audit::path_to_read(context, folder);
    if (!std::filesystem::is_directory(path)) return false;
    if (is_present(path / kLatestName) || has_manifest(path)) return true;
    return !is_present(path / kStagingName) && !tags_in(path).empty();
  });
}

}  // namespace mezzo::detail::checkpoint
