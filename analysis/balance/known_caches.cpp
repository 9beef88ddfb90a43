#include "tally/analysis/balance/known_caches.h"

#include <algorithm>

#include "tally/analysis/balance/names.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

constexpr const char* with_the_request = "ends with the request; max_new_tokens bounds it";
constexpr KnownCache optimizer_state = {"", "an optimizer's state",
                                        "has one entry for each parameter that has trained"};
constexpr std::array<KnownCache, 9> known_caches = {{
    {"*:DynamicCache/*", "transformers' key-value cache", with_the_request},
    {"*.past_key_values:tuple*", "transformers' key-value cache", with_the_request},
    {"/transformers.generation.*", "what transformers has generated", with_the_request},
    {"*.old_dirs:list", "L-BFGS's history", "stops at history_size"},
    {"*.old_stps:list", "L-BFGS's history", "stops at history_size"},
    {"/linecache.cache:*", "Python's cache of source files", "has one entry for each file"},
    {"/re._cache*", "Python's cache of regular expressions", "stops at 512 of them"},
    {"/torch._dynamo.*", "torch.compile's cache", "stops at torch._dynamo.config.cache_size_limit for each function"},
    {"/torch._inductor.*", "torch.compile's cache", "stops at torch._dynamo.config.cache_size_limit for each function"},
}};

constexpr std::array<NativeCache, 9> native_caches = {{
    // Its record of each block on a device, whose own meters speak for those.
    {{"DeviceCachingAllocator", " in libc10_cuda"}, "PyTorch's allocator", nullptr, std::int64_t{4} << 30},
    // A device's thread that ends a backward before its caller has begun to wait leaves a message, which keeps 1 KiB.
    {{"^torch::autograd::Engine::execute(", "torch::autograd::ReadyQueue::push("},
     "autograd's queue of finished backward passes",
     "empties whenever the main thread has to wait for one",
     64 << 20},
    // A parameter keeps the block of its last node, so a model whose parts begin to train one by one gains these.
    {{"torch::autograd::impl::grad_accumulator("}, "the nodes of parameters", nullptr, 16 << 20},
    {{"dnnl::", "dnnl_primitive", "ideep::"},
     "oneDNN's cache of kernels",
     "has an entry for each new shape, and stops at 1,024. Pad to a few shapes, or start the job with "
     "ONEDNN_PRIMITIVE_CACHE_CAPACITY=16 LRU_CACHE_CAPACITY=16",
     std::int64_t{2} << 30,
     true},
    {{"cudnn_frontend::ExecutionPlanBuilder", "at::native::(anonymous namespace)::BenchmarkCache"},
     "cuDNN's cache of plans",
     "has an entry for each new shape, and stops at 10,000. Pad to a few shapes, or set "
     "TORCH_CUDNN_V8_API_LRU_CACHE_LIMIT",
     std::int64_t{4} << 30,
     true},
    {{"c10d::FlightRecorder", "c10d::NCCLTraceBuffer"},
     "torch.distributed's flight recorder",
     "keeps the last 2,000 collectives. TORCH_FR_BUFFER_SIZE=0 turns it off",
     256 << 20},
    {{"tokenizers::models::bpe::"}, "the tokenizer's cache of words", "stops at 10,000 words", 4 << 20},
    {{" in libsqlite3", " in _sqlite3."}, "SQLite's cache of pages", "stops at PRAGMA cache_size, or 2 MB", 4 << 20},
    {{"H5D__chunk_lock", "H5C_protect"}, "HDF5's cache of chunks", "stops at rdcc_nbytes for each data set", 64 << 20},
}};

}  // namespace

const NativeCache* native_cache_in(std::string_view functions) {
  const std::string stack = text("^{}", functions);
  const auto* const found = std::ranges::find_if(native_caches, [&](const NativeCache& cache) {
    return std::ranges::any_of(cache.frames, [&](const char* part) { return part && stack.find(part) != stack.npos; });
  });
  return found == native_caches.end() ? nullptr : &*found;
}

const NativeCache* native_cache_called(std::string_view what) {
  const auto* const found = std::ranges::find(native_caches, what, &NativeCache::what);
  return found == native_caches.end() ? nullptr : &*found;
}

const KnownCache* known_cache_of(const Recording& recording, HolderId holder) {
  const Holder& last = recording.holders[holder];
  if (last.name == "state" && last.parent != no_holder && recording.holders[last.parent].bounds_state)
    return &optimizer_state;
  std::string way;
  for (const Holder* each : way_to(recording, holder)) way += text("/{}.{}:{}", each->scope, each->name, each->type);
  const auto* const found =
      std::ranges::find_if(known_caches, [&](const KnownCache& cache) { return matches(cache.pattern, way); });
  return found == known_caches.end() ? nullptr : &*found;
}

}  // namespace tally::detail
