// The launcher's side of PMI-1, through which MPICH's ranks find each other.
// Each rank has a socket pair, so nothing listens on a network.
#pragma once

#include "Descriptor.h"

#include <map>
#include <string>
#include <vector>

namespace mezzo::run {

class PmiServer {
public:
  explicit PmiServer(std::vector<Descriptor> Sockets);

  int socketOf(int Rank) const { return Clients[Rank].Socket.get(); }
  /// Answers the requests that have arrived from this rank.
  void serve(int Rank);
  /// Whether the others count on this rank: it has called init and not yet
  /// finalize, or they are waiting for it to join.
  bool isNeeded(int Rank) const;
  bool hasHadClients() const { return HasHadClients; }

private:
  struct Client {
    Descriptor Socket;
    std::string Unread;
    bool HasJoined = false;
    bool IsInBarrier = false;
  };

  std::string answer(Client &Asking, const std::string &Request);
  void releaseIfAllWait();

  std::vector<Client> Clients;
  bool HasHadClients = false;
  std::string JobName;
  std::map<std::string, std::string> Values;
  std::map<std::string, std::string> Services;
};

} // namespace mezzo::run
