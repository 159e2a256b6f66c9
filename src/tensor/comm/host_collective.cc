// Each process reduces its members' segments, and then hands them to the processes that need them.
// That moves the least that can be moved, and gives the same bits however the members are spread
// over processes. MPI's own collectives cannot be given a timeout unless they are non-blocking, and
// those are slow.
#include "tensor/comm/host_collective.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "status_macros.h"
#include "tensor/comm/combine.h"

namespace eagervm::internal {
namespace {

using Kind = Collective::Kind;

size_t BytesOfMember(const GroupInfo& group, const Collective& collective, int member) {
  const int64_t count = collective.counts.empty()
                            ? Share(collective.count, group.size(), member).size
                            : collective.counts[member];
  return count * SizeOf(collective.dtype);
}

// Whether an output can take one of the received copies of a segment, before it takes the result.
bool ReceivesInOutput(const GroupRoute& group, const Collective& collective, bool in_place) {
  return collective.kind == Kind::kAllReduce
             ? !in_place
             : collective.kind == Kind::kReduce && group.IsLocal(collective.root);
}

void Copy(void* to, const void* from, size_t bytes) {
  if (bytes != 0 && to != from) std::memcpy(to, from, bytes);
}

class HostCollective {
 public:
  HostCollective(const GroupRoute& group, const Collective& collective, char* staging,
                 const ExchangeFn& exchange)
      : group_(group), collective_(collective), exchange_(exchange), staging_(staging) {}

  absl::Status Run();

 private:
  // The part of the whole that belongs to consecutive members of one rank. Working by these and not
  // by members keeps the cost of each local member the same however many there are.
  struct Segment {
    int rank;
    int first;  // Its members.
    int end;
    size_t begin;
    size_t bytes;
    const char* value = nullptr;  // Where a local one is, once it is complete.
  };

  void Divide();
  absl::Status Transfer();
  absl::Status Reduce();
  void CombineSegment(Segment& segment, std::vector<const void*>& sources);
  absl::Status Broadcast();
  // Sends the local segments to each rank but `skip`, and receives the others into `whole_`.
  absl::Status Gather(int skip = -1);
  absl::Status GatherAtRoot();
  void CopyToOutputs(const char* whole) const;

  void Send(int rank, const void* data, size_t bytes) {
    if (bytes != 0) sends_.push_back({rank, const_cast<void*>(data), bytes});
  }
  void Receive(int rank, void* data, size_t bytes) {
    if (bytes != 0) receives_.push_back({rank, data, bytes});
  }
  absl::Status Flush() {
    if (sends_.empty() && receives_.empty()) return absl::OkStatus();
    return exchange_(std::exchange(sends_, {}), std::exchange(receives_, {}));
  }
  int RankOf(int member) const { return group_.members[member].rank; }
  bool IsLocal(const Segment& segment) const { return segment.rank == group_.rank; }
  const char* In(int member) const { return static_cast<const char*>(pieces_[member]->in); }
  char* Out(int member) const { return static_cast<char*>(pieces_[member]->out); }

  const GroupRoute& group_;
  const Collective& collective_;
  const ExchangeFn& exchange_;
  char* staging_;                                 // What is still free.
  std::vector<const Collective::Piece*> pieces_;  // By member, and null for a remote one.
  std::vector<Segment> segments_;                 // None is empty.
  size_t bytes_ = 0;                              // Of the whole.
  char* whole_ = nullptr;  // The output in which this process puts the whole together, if it does.
  std::vector<Network::Message> sends_, receives_;
};

absl::Status HostCollective::Run() {
  const Kind kind = collective_.kind;
  if (kind == Kind::kTransfers) return Transfer();
  Divide();
  if (bytes_ == 0) return absl::OkStatus();
  if (kind == Kind::kReduceScatter) return Reduce();
  if (kind == Kind::kReduce) {
    if (group_.IsLocal(collective_.root)) whole_ = Out(collective_.root);
    EAGERVM_TRY(Reduce());
    return GatherAtRoot();
  }
  whole_ = Out(group_.local[0]);
  if (kind == Kind::kBroadcast) return Broadcast();
  if (kind == Kind::kAllReduce) EAGERVM_TRY(Reduce());
  for (Segment& segment : segments_) {
    if (kind != Kind::kAllGather || !IsLocal(segment)) continue;
    char* next = whole_ + segment.begin;
    segment.value = next;
    for (int member = segment.first; member < segment.end; ++member) {
      const size_t bytes = BytesOfMember(group_, collective_, member);
      Copy(std::exchange(next, next + bytes), In(member), bytes);
    }
  }
  EAGERVM_TRY(Gather());
  CopyToOutputs(whole_);
  return absl::OkStatus();
}

void HostCollective::Divide() {
  pieces_.resize(group_.size());
  for (const Collective::Piece& piece : collective_.pieces) pieces_[piece.member] = &piece;
  for (int member = 0; member < group_.size(); ++member) {
    if (segments_.empty() || segments_.back().rank != RankOf(member)) {
      segments_.push_back({RankOf(member), member, member, bytes_, 0});
    }
    const size_t bytes = BytesOfMember(group_, collective_, member);
    ++segments_.back().end;
    segments_.back().bytes += bytes;
    bytes_ += bytes;
  }
  std::erase_if(segments_, [](const Segment& segment) { return segment.bytes == 0; });
}

absl::Status HostCollective::Transfer() {
  for (const auto& [from, to, in, out, bytes] : collective_.transfers) {
    if (!group_.IsLocal(from)) {
      Receive(RankOf(from), out, bytes);
    } else if (!group_.IsLocal(to)) {
      Send(RankOf(to), in, bytes);
    } else {
      Copy(out, in, bytes);
    }
  }
  return Flush();
}

absl::Status HostCollective::Reduce() {
  const bool in_place = whole_ == In(group_.local[0]);
  std::vector<std::vector<const void*>> sources;  // For each local segment, by member.
  for (const Segment& segment : segments_) {
    if (!IsLocal(segment)) {
      for (const int member : group_.local) {
        Send(segment.rank, In(member) + segment.begin, segment.bytes);
      }
      continue;
    }
    std::vector<const void*>& own = sources.emplace_back();
    bool output_is_free = ReceivesInOutput(group_, collective_, in_place);
    for (int member = 0; member < group_.size(); ++member) {
      if (group_.IsLocal(member)) {
        own.push_back(In(member) + segment.begin);
        continue;
      }
      char* const room = std::exchange(output_is_free, false)
                             ? whole_ + segment.begin
                             : std::exchange(staging_, staging_ + segment.bytes);
      Receive(RankOf(member), room, segment.bytes);
      own.push_back(room);
    }
  }
  EAGERVM_TRY(Flush());
  auto next = sources.begin();
  for (Segment& segment : segments_) {
    if (IsLocal(segment)) CombineSegment(segment, *next++);
  }
  return absl::OkStatus();
}

void HostCollective::CombineSegment(Segment& segment, std::vector<const void*>& sources) {
  const auto combine = [&](void* result, size_t bytes) {
    Combine(collective_.reduce, collective_.dtype, sources, result,
            static_cast<int64_t>(bytes) / SizeOf(collective_.dtype));
  };
  if (collective_.kind != Kind::kReduceScatter) {
    // A process with no output is not the root's, so it has a staged copy of the root's segment.
    char* const result = whole_ != nullptr
                             ? whole_ + segment.begin
                             : static_cast<char*>(const_cast<void*>(sources[collective_.root]));
    combine(result, segment.bytes);
    segment.value = result;
    return;
  }
  for (int member = segment.first; member < segment.end; ++member) {
    const size_t bytes = BytesOfMember(group_, collective_, member);
    if (bytes == 0) continue;
    combine(Out(member), bytes);
    for (const void*& source : sources) source = static_cast<const char*>(source) + bytes;
  }
}

// The root sends each segment to its owner, and the owners hand them on.
absl::Status HostCollective::Broadcast() {
  const int root_rank = RankOf(collective_.root);
  const bool has_root = root_rank == group_.rank;
  const char* const whole = has_root ? In(collective_.root) : whole_;
  for (Segment& segment : segments_) {
    segment.value = whole + segment.begin;
    if (has_root && !IsLocal(segment)) Send(segment.rank, segment.value, segment.bytes);
    if (!has_root && IsLocal(segment)) Receive(root_rank, whole_ + segment.begin, segment.bytes);
  }
  EAGERVM_TRY(Flush());
  EAGERVM_TRY(Gather(/*skip=*/root_rank));
  CopyToOutputs(whole);
  return absl::OkStatus();
}

absl::Status HostCollective::Gather(int skip) {
  for (const Segment& segment : segments_) {
    if (!IsLocal(segment)) {
      if (group_.rank != skip) Receive(segment.rank, whole_ + segment.begin, segment.bytes);
      continue;
    }
    for (const int peer : group_.peers) {
      if (peer != skip) Send(peer, segment.value, segment.bytes);
    }
  }
  return Flush();
}

absl::Status HostCollective::GatherAtRoot() {
  const int root_rank = RankOf(collective_.root);
  for (const Segment& segment : segments_) {
    if (segment.rank == root_rank) continue;
    if (IsLocal(segment)) Send(root_rank, segment.value, segment.bytes);
    if (group_.rank == root_rank) Receive(segment.rank, whole_ + segment.begin, segment.bytes);
  }
  return Flush();
}

void HostCollective::CopyToOutputs(const char* whole) const {
  for (const int member : group_.local) Copy(Out(member), whole, bytes_);
}

}  // namespace

uint64_t StagingBytes(const GroupRoute& group, const Collective& collective, bool in_place) {
  if (!group.has_peers()) return 0;
  const uint64_t copies = group.members.size() - group.local.size() -
                          (ReceivesInOutput(group, collective, in_place) ? 1 : 0);
  uint64_t bytes = 0;
  for (const int member : group.local) bytes += copies * BytesOfMember(group, collective, member);
  return bytes;
}

absl::Status RunThroughHost(const GroupRoute& group, const Collective& collective, char* staging,
                            const ExchangeFn& exchange) {
  return HostCollective(group, collective, staging, exchange).Run();
}

}  // namespace eagervm::internal
