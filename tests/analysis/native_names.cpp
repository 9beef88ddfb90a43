// Functions' names, as C++ and Rust leave them.
#include "tally/analysis/process/native_names.h"

#include "tally/catch.h"

TEST_CASE("a function's name is shown without its types") {
  const std::pair<const char*, const char*> names[] = {
      {"plan", "plan"},
      {"plan.constprop.0", "plan"},
      {"(anonymous namespace)::plan(int, bool) [clone .cold]", "plan"},
      {"std::vector<at::Tensor, std::allocator<at::Tensor> > Scale<float>::backward(Context*) const",
       "Scale::backward"},
      {"torch::autograd::Node::operator()(std::vector<int>&&)", "torch::autograd::Node::operator()"},
      {"Log& Log::operator<< <int>(int const&)", "Log::operator<<"},
      {"main::{lambda(int)#1}::operator()(int) const", "main::{lambda#1}::operator()"},
      {"train(Model&) const::{lambda()#2}::operator()() const", "train::{lambda#2}::operator()"},
      {"auto main::{lambda(auto:1)#1}::operator()<main::{lambda()#10}>(int) const", "main::{lambda#1}::operator()"},
      {"operator new(unsigned long)", "operator new"},
      {"words::model::BPE::merge_word::h78c250fa084d4d04", "words::model::BPE::merge_word"},
      {"_$LT$words..BPE$u20$as$u20$words..Model$GT$::split::h78c250fa084d4d04", "words::BPE::split"},
      {"words::Cache$LT$K$C$V$GT$::set::_$u7b$$u7b$closure$u7d$$u7d$::h78c250fa084d4d04",
       "words::Cache::set::{{closure}}"},
      {"_RNvMs_NtCs1x4Ab_5words5modelNtB4_3BPE10merge_word", "words::model::BPE::merge_word"},
      {"_RINvXs_Cs1_5wordsINtB5_5CachejENtCs2_4core3Put3putNtB5_3KeyEB5_", "words::Cache::put"},
      {"_RNvNtCs1x4Ab_5words5model4planCs77_4main", "words::model::plan"},
      {"\x1bplan(", "plan"},
      {"_R", ""},
      {"_RNvC99ab", "ab"},
      {"operator", "operator"}};
  for (const auto& [symbol, name] : names) CHECK(tally::detail::short_function_name(symbol) == name);
}
