// The collective operators' declarations. Each has one kernel, which hands it to the group's
// channel.
#pragma once

#include <eagervm/comm/collectives.h>

#include <vector>

namespace eagervm::internal {

void DeclareCollectives(std::vector<OperatorDef>& all);  // Those of a whole group.
void DeclarePointToPoint(std::vector<OperatorDef>& all);

// As send_recv's attribute.
std::vector<int64_t> EncodeMessages(absl::Span<const ops::Message> messages);

absl::Status CheckMember(const GroupInfo& group, const char* role, int64_t member);

}  // namespace eagervm::internal
