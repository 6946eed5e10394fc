#include "tool/driver/ReplacedFiles.h"

#include "llvm/Support/MemoryBuffer.h"

using namespace llvm;

namespace mezzo {
namespace {

class FileInMemory : public vfs::File {
public:
  FileInMemory(vfs::Status Details, StringRef Text)
      : Details(std::move(Details)), Text(Text) {}

  ErrorOr<vfs::Status> status() override { return Details; }
  ErrorOr<std::unique_ptr<MemoryBuffer>> getBuffer(const Twine &Name, int64_t,
                                                   bool, bool) override {
    return MemoryBuffer::getMemBuffer(Text, Name.str());
  }
  std::error_code close() override { return {}; }

private:
  vfs::Status Details;
  StringRef Text;
};

/// Clang's own remapping would look for a linked file's includes beside its
/// target, and not beside the link.
class ReplacingFileSystem : public vfs::ProxyFileSystem {
public:
  explicit ReplacingFileSystem(const Contents &Replaced)
      : ProxyFileSystem(vfs::createPhysicalFileSystem()) {
    for (const auto &[Path, Text] : Replaced)
      if (const auto Found = ProxyFileSystem::status(Path))
        ByInode[Found->getUniqueID()] = Text;
  }

  ErrorOr<vfs::Status> status(const Twine &Path) override {
    ErrorOr<vfs::Status> Found = ProxyFileSystem::status(Path);
    if (const StringRef *Text = replacementOf(Found))
      return vfs::Status::copyWithNewSize(*Found, Text->size());
    return Found;
  }

  ErrorOr<std::unique_ptr<vfs::File>>
  openFileForRead(const Twine &Path) override {
    if (!ByInode.empty()) {
      const ErrorOr<vfs::Status> Found = status(Path);
      if (const StringRef *Text = replacementOf(Found))
        return std::make_unique<FileInMemory>(*Found, *Text);
    }
    return ProxyFileSystem::openFileForRead(Path);
  }

private:
  const StringRef *replacementOf(const ErrorOr<vfs::Status> &File) const {
    const auto Found = File ? ByInode.find(File->getUniqueID()) : ByInode.end();
    return Found == ByInode.end() ? nullptr : &Found->second;
  }

  std::map<sys::fs::UniqueID, StringRef> ByInode;
};

} // namespace

IntrusiveRefCntPtr<vfs::FileSystem> diskWith(const Contents &Replaced) {
  return makeIntrusiveRefCnt<ReplacingFileSystem>(Replaced);
}

} // namespace mezzo
