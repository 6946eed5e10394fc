// Linked with --wrap=main, this lets `program --each A B` do what `program A` and `program B` do.
// Each case has its own loss scale and may crash alone, but LibTorch is loaded only once.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

namespace {

bool isChild = false;

void leaveEarly(int status, void* /*unused*/) {
  std::fflush(nullptr);
  if (isChild) _exit(status);
}

// Unloading LibTorch takes ten times as long as a case. Handlers run in reverse order, so this one
// comes after the program's own destructors and before those of its libraries.
[[gnu::constructor(101)]] void registerHandler() { on_exit(leaveEarly, nullptr); }

}  // namespace

int programMain(int argc, char** argv) asm("__real_main");
int eachCase(int argc, char** argv) asm("__wrap_main");

int eachCase(int argc, char** argv) {
  if (argc < 2 || std::strcmp(argv[1], "--each") != 0) return programMain(argc, argv);
  for (int i = 2; i < argc; ++i) {
    for (std::FILE* stream : {stdout, stderr}) std::fprintf(stream, "begin %s\n", argv[i]);
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
      isChild = true;
      char* arguments[] = {argv[0], argv[i], nullptr};
      std::setvbuf(stdout, nullptr, _IOLBF, BUFSIZ);
      return programMain(2, arguments);
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0) return 1;
    for (std::FILE* stream : {stdout, stderr}) std::fprintf(stream, "end %s %d\n", argv[i], status);
  }
  return 0;
}
