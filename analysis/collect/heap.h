// The second witness: the process heap, which also shows what the ledger does not own.
#pragma once

#include <cstdint>
#include <optional>

namespace tally::detail {

// Bytes that malloc has handed out and not got back, less the ledger's own. Empty where they cannot be read, as under
// valgrind or jemalloc.
std::optional<std::int64_t> foreign_heap_bytes();

}  // namespace tally::detail
