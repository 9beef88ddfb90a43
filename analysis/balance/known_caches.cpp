#include "tally/analysis/balance/known_caches.h"

#include <algorithm>

#include "tally/analysis/balance/names.h"
#include "tally/engine/core/fail.h"

namespace tally::detail {
namespace {

constexpr const char* with_the_request = "ends with the request; max_new_tokens bounds it";
constexpr const char* for_each_parameter = "has one entry for each parameter that has trained";
constexpr std::array<KnownCache, 12> known_caches = {{
    {"*:DynamicCache/*", "transformers' key-value cache", with_the_request},
    {"*.past_key_values:tuple*", "transformers' key-value cache", with_the_request},
    {"/transformers.generation.*", "what transformers has generated", with_the_request},
    {"*.old_dirs:list", "L-BFGS's history", "stops at history_size"},
    {"*.old_stps:list", "L-BFGS's history", "stops at history_size"},
    {"*/*Adam*.state:defaultdict", "an optimizer's state", for_each_parameter},
    {"*/SGD.state:defaultdict", "an optimizer's state", for_each_parameter},
    {"*/RMSprop.state:defaultdict", "an optimizer's state", for_each_parameter},
    {"/linecache.cache:*", "Python's cache of source files", "has one entry for each file"},
    {"/re._cache*", "Python's cache of regular expressions", "stops at 512 of them"},
    {"/torch._dynamo.*", "torch.compile's cache", "stops at torch._dynamo.config.cache_size_limit for each function"},
    {"/torch._inductor.*", "torch.compile's cache", "stops at torch._dynamo.config.cache_size_limit for each function"},
}};

}  // namespace

const KnownCache* known_cache_of(const Recording& recording, HolderId id) {
  std::string way;
  for (const Holder* each : way_to(recording, id)) way += text("/{}.{}:{}", each->scope, each->name, each->type);
  const auto* const found =
      std::ranges::find_if(known_caches, [&](const KnownCache& cache) { return matches(cache.pattern, way); });
  return found == known_caches.end() ? nullptr : &*found;
}

}  // namespace tally::detail
