#include "PmiServer.h"

#include "transport/pmi_message.h"

#include <algorithm>
#include <random>

namespace mezzo::run {

using transport::pmi_field;

static std::string lookUp(const std::map<std::string, std::string> &Table,
                          const std::string &Key, const std::string &Field) {
  const auto Found = Table.find(Key);
  return Found == Table.end() ? " rc=1 msg=not_found"
                              : " rc=0 " + Field + "=" + Found->second;
}

// MPICH names its shared memory after the job, so the name must be unique.
PmiServer::PmiServer(std::vector<Descriptor> Sockets)
    : Clients(Sockets.size()),
      JobName("mezzo_" + std::to_string(std::random_device()())) {
  for (size_t Rank = 0; Rank < Sockets.size(); ++Rank)
    Clients[Rank].Socket = std::move(Sockets[Rank]);
  // This means: starting at node 0, there is one node, with all the ranks.
  Values["PMI_process_mapping"] =
      "(vector,(0,1," + std::to_string(Clients.size()) + "))";
}

void PmiServer::serve(int Rank) {
  Client &Asking = Clients[Rank];
  Asking.Unread += Asking.Socket.readSome();
  for (size_t End = 0; (End = Asking.Unread.find('\n')) != std::string::npos;) {
    const std::string Reply = answer(Asking, Asking.Unread.substr(0, End));
    Asking.Unread.erase(0, End + 1);
    if (!Reply.empty())
      writeAll(Asking.Socket.get(), "cmd=" + Reply + "\n");
  }
}

bool PmiServer::isNeeded(int Rank) const {
  return Clients[Rank].HasJoined ||
         std::any_of(Clients.begin(), Clients.end(),
                     [](const Client &Other) { return Other.IsInBarrier; });
}

std::string PmiServer::answer(Client &Asking, const std::string &Request) {
  const auto Field = [&](const char *Name) { return pmi_field(Request, Name); };
  const std::string Command = Field("cmd");
  if (Command == "init") {
    Asking.HasJoined = HasHadClients = true;
    return "response_to_init rc=0 pmi_version=1 pmi_subversion=1";
  }
  if (Command == "finalize") {
    Asking.HasJoined = false;
    return "finalize_ack";
  }
  if (Command == "get_maxes")
    return "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024";
  if (Command == "get_appnum")
    return "appnum rc=0 appnum=0";
  if (Command == "get_universe_size")
    return "universe_size rc=0 size=" + std::to_string(Clients.size());
  if (Command == "get_my_kvsname")
    return "my_kvsname rc=0 kvsname=" + JobName;
  if (Command == "put") {
    Values[Field("key")] = Field("value");
    return "put_result rc=0";
  }
  if (Command == "get")
    return "get_result" + lookUp(Values, Field("key"), "value");
  if (Command == "publish_name") {
    Services[Field("service")] = Field("port");
    return "publish_result rc=0";
  }
  if (Command == "lookup_name")
    return "lookup_result" + lookUp(Services, Field("service"), "port");
  if (Command == "barrier_in") {
    Asking.IsInBarrier = true;
    releaseIfAllWait();
    return "";
  }
  // The rank exits next, with the code that it has just announced.
  if (Command == "abort")
    return "";
  return "unsupported rc=1";
}

void PmiServer::releaseIfAllWait() {
  if (!std::all_of(Clients.begin(), Clients.end(),
                   [](const Client &Each) { return Each.IsInBarrier; }))
    return;
  for (Client &Each : Clients) {
    Each.IsInBarrier = false;
    writeAll(Each.Socket.get(), "cmd=barrier_out\n");
  }
}

} // namespace mezzo::run
