#include "tally/engine/core/object.h"

#include <cxxabi.h>

#include <cstdlib>
#include <memory>
#include <string_view>
#include <typeinfo>

namespace tally {

std::string detail::type_name(const std::type_info& type) {
  const char* mangled = type.name();
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr), std::free);
  std::string plain = name ? name.get() : mangled;
  constexpr std::string_view unnamed = "(anonymous namespace)::";
  if (const std::size_t at = plain.find(unnamed); at != plain.npos) plain.erase(at, unnamed.size());
  return plain;
}

std::string Object::describe() const { return detail::type_name(typeid(*this)); }

}  // namespace tally
