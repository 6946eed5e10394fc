// A checkpoint's table of contents, and everything in it that is not a tensor.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "checkpoint/files.h"
#include "checkpoint/safetensors.h"
#include "session/session_state.h"

namespace mezzo::detail::checkpoint {

inline constexpr const char* kManifestName = "mezzo-manifest.json";

/// A value that is kept in a tensor file.
struct StoredTensor {
  std::string name;
};
struct StoredBytes {
  std::string name;
};
/// `monostate` is an undefined tensor.
using Value =
    std::variant<std::monostate, bool, int64_t, uint64_t, double, StoredTensor, StoredBytes>;
using Record = std::map<std::string, Value>;

/// How to rebuild a tensor that safetensors cannot hold as it is.
struct TensorForm {
  bool is_complex = false;
  std::optional<std::vector<int64_t>> sparse_shape;
  bool is_coalesced = false;
};

/// A tensor that the ranks wrote as flat shards, which follow one another in its memory.
struct ShardLayout {
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  int64_t count = 0;
};

inline std::string shard_name(const std::string& name, int64_t rank) {
  return name + "#" + std::to_string(rank);
}

struct GroupRecord {
  std::vector<std::string> parameters;
  Record options;
};

struct OptimizerRecord {
  std::string kind;  ///< Empty if its state has no names that mezzo knows.
  std::vector<GroupRecord> groups;
  std::map<std::string, Record> state;
  /// For a class of the program's own: its name, and the tensor that holds what its save() wrote.
  std::string own_class;
  std::string own_archive;
  /// A tensor's name, or "", for each of the groups' parameters. Empty if nothing is pending.
  std::vector<std::string> pending_gradients;
};

struct RandomRecord {
  std::string cpu;
  std::vector<std::string> cuda;
};

/// Maps each name to the tensor that holds its values. Tied weights share one.
using WeightNames = std::map<std::string, std::string>;

struct Manifest {
  std::map<std::string, FileDigest> files;
  std::map<std::string, TensorForm> forms;
  std::map<std::string, ShardLayout> shards;
  WeightNames model;
  /// The checksum of each frozen weight that was left out.
  std::map<std::string, std::string> frozen;
  WeightNames outside_parameters;
  std::optional<OptimizerRecord> optimizer;
  session::SessionState session;     ///< Without its gradients.
  std::vector<RandomRecord> random;  ///< One for each rank that saved.
  Record client;
  /// The tensor that holds the loaders' positions, or "".
  std::string loaders;
  /// Counts the folder's saves that had `keep_last`, from 1. It is 0 for any other.
  int64_t rotation = 0;
};

std::string manifest_text(const Manifest& manifest);
Manifest read_manifest(const Path& checkpoint);

// Two parts of a manifest, as JSON of their own.
std::string digests_text(const std::map<std::string, FileDigest>& files);
std::map<std::string, FileDigest> digests_from(std::string_view text);
std::string session_text(const session::SessionState& session);
session::SessionState session_from_text(std::string_view text);

/// Percent-encodes a name into printable ASCII without '/' or '#', which the format reserves.
std::string escaped(std::string_view name);
std::string unescaped(std::string_view name);

}  // namespace mezzo::detail::checkpoint
