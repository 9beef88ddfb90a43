// A file is the header's length in 8 bytes, the header in JSON, and then each tensor's elements in row-major order.
// Numbers are little-endian. The header is padded with spaces to a multiple of 8 bytes, and gives each name a "dtype",
// a "shape" and "data_offsets", which count bytes from its end. There are no gaps, and no fields of our own.
#include "tally/nn/safetensors.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <optional>

#include <nlohmann/json.hpp>

#include "tally/engine/core/file.h"
#include "tally/engine/ops/ops.h"
#include "tally/engine/tensor/impl.h"

namespace tally {
namespace {

static_assert(std::endian::native == std::endian::little, "the format is little-endian, and is read as it lies");

using detail::DataFile;
using nlohmann::json;

constexpr const char* metadata_key = "__metadata__";
constexpr std::int64_t longest_header = 100'000'000;  // the format's own limit

// ---- Element types

float from_half(std::uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  float size = std::ldexp(static_cast<float>(exponent ? 1024 + fraction : fraction), std::max(exponent, 1) - 25);
  if (exponent == 31) size = fraction ? NAN : INFINITY;
  return bits >> 15 ? -size : size;
}

float from_bfloat(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

template <class Stored>
std::vector<Stored> read_stored(DataFile& file, const Dims& shape) {
  std::vector<Stored> elements(detail::product(shape));
  file.read(elements.data(), std::ssize(elements) * sizeof(Stored));
  return elements;
}

template <class Stored>
Tensor read_elements(DataFile& file, const Dims& shape, Device device) {
  return from_vector(read_stored<Stored>(file, shape), shape, {.device = device});  // which widens integers
}

template <float (*Widen)(std::uint16_t)>
Tensor read_short_floats(DataFile& file, const Dims& shape, Device device) {
  std::vector<float> elements(detail::product(shape));
  std::ranges::transform(read_stored<std::uint16_t>(file, shape), elements.begin(), Widen);
  return from_vector(elements, shape, {.device = device});
}

Tensor read_booleans(DataFile& file, const Dims& shape, Device device) {
  std::vector<std::uint8_t> bytes = read_stored<std::uint8_t>(file, shape);
  for (std::uint8_t& byte : bytes) byte = byte != 0;  // a bool may hold nothing else
  return detail::from_host(bytes.data(), bytes.size(), DType::boolean, shape, {.device = device});
}

struct StoredType {
  std::string_view name;
  int bytes;
  Tensor (*read)(DataFile&, const Dims&, Device);
  std::optional<DType> saves = {};  // the type that is written as this one
};

constexpr StoredType stored_types[] = {
    {"F32", 4, read_elements<float>, DType::f32},
    {"F64", 8, read_elements<double>, DType::f64},
    {"I64", 8, read_elements<std::int64_t>, DType::i64},
    {"F16", 2, read_short_floats<from_half>},
    {"BF16", 2, read_short_floats<from_bfloat>},
    {"I32", 4, read_elements<std::int32_t>},
    {"U32", 4, read_elements<std::uint32_t>},
    {"I16", 2, read_elements<std::int16_t>},
    {"U16", 2, read_elements<std::uint16_t>},
    {"I8", 1, read_elements<std::int8_t>},
    {"U8", 1, read_elements<std::uint8_t>},
    {"BOOL", 1, read_booleans, DType::boolean},
};

// ---- Reading

struct StoredTensor {
  std::string name;
  const StoredType* type;
  Dims shape;
  std::int64_t begin, end;  // in bytes, from the end of the header
};

struct WeightsHeader {
  SafetensorsMetadata metadata;
  std::vector<StoredTensor> tensors;  // in the file's order
};

// Asked only once the header has failed, because a length can look like any magic number.
void reject_other_formats(const DataFile& file) {
  if (looks_like(file, detail::FileFormat::torch_save)) {
    file.reject("expected safetensors, got a file from torch.save; convert it with safetensors.torch.save_file");
  }
  if (looks_like(file, detail::FileFormat::shard_index)) {
    file.reject("expected safetensors, got the index of a sharded model; load each file that it names");
  }
  const std::string kind = wrong_kind_of_binary(file);
  if (!kind.empty()) file.reject("expected safetensors, got {}", kind);
}

json read_header_json(DataFile& file, std::int64_t& length) {
  if (file.size() < 8) reject_other_formats(file);
  file.read(&length, 8);
  if (length < 2 || length > std::min(longest_header, file.size() - 8)) {
    reject_other_formats(file);
    file.reject(
        "expected a header that fits in its {} bytes and in 100 MB, got one of {}; the file is truncated, or not "
        "safetensors",
        file.size(), static_cast<std::uint64_t>(length));
  }
  std::string text(length, '\0');
  file.read(text.data(), length);
  json header = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object())
    file.reject("expected a JSON object for the header, got something else; the file is damaged");
  return header;
}

StoredTensor read_description(const DataFile& file, const std::string& name, const json& description) {
  const auto numbers = [&](const char* key, std::size_t least, std::size_t most) {
    const auto is_size = [](const json& item) {
      return item.is_number_unsigned() && item.get<std::uint64_t>() <= std::numeric_limits<std::int64_t>::max();
    };
    const auto list = description.find(key);
    if (list == description.end() || !list->is_array() || !std::all_of(list->begin(), list->end(), is_size)) {
      file.reject("expected \"{}\" of {} to be a list of sizes, got something else", key, name);
    }
    if (list->size() < least || list->size() > most) {
      file.reject("expected {}{} numbers in \"{}\" of {}, got {}", least < most ? "at most " : "", most, key, name,
                  list->size());
    }
    return Dims(list->get<std::vector<std::int64_t>>());
  };
  const Dims shape = numbers("shape", 0, Dims::capacity), offsets = numbers("data_offsets", 2, 2);

  const auto dtype = description.find("dtype");
  const std::string spelt = dtype != description.end() && dtype->is_string() ? dtype->get<std::string>() : "none";
  const StoredType* type = std::ranges::find(stored_types, std::string_view(spelt), &StoredType::name);
  if (type == std::end(stored_types)) {
    file.reject("expected {} to be F16 to F64, BF16, I8 to I64, U8 to U32 or BOOL, got {}", name, spelt);
  }

  double span = 1;  // as the engine counts it, with an empty dimension as 1
  for (const std::int64_t size : shape) span *= std::max(static_cast<double>(size), 1.0);
  if (span >= 0x1p58) file.reject("expected {} to have fewer than 2^58 elements, got shape {}", name, shape);
  const std::int64_t bytes = detail::product(shape) * type->bytes;
  if (offsets[1] - offsets[0] != bytes) {
    file.reject("expected {} bytes for {} ({}{}), got the offsets {}", bytes, name, spelt, shape, offsets);
  }
  return {name, type, shape, offsets[0], offsets[1]};
}

// Checks every claim against the file's measured size, so that a false one costs no memory.
WeightsHeader read_weights_header(DataFile& file) {
  std::int64_t length = 0;
  const json entries = read_header_json(file, length);
  WeightsHeader header;
  for (const auto& [name, entry] : entries.get_ref<const json::object_t&>()) {
    if (name != metadata_key) {
      header.tensors.push_back(read_description(file, name, entry));
    } else if (entry.is_object() && std::all_of(entry.begin(), entry.end(), std::mem_fn(&json::is_string))) {
      header.metadata = entry.get<SafetensorsMetadata>();
    } else if (!entry.is_null()) {
      file.reject("expected {} to map names to strings, got something else", metadata_key);
    }
  }

  std::ranges::sort(header.tensors, {}, [](const StoredTensor& tensor) { return std::pair(tensor.begin, tensor.end); });
  std::int64_t claimed = 0;
  for (const StoredTensor& tensor : header.tensors) {
    if (tensor.begin != claimed) {
      file.reject("expected {} to start at offset {}, got {}; tensors must neither overlap nor leave a gap",
                  tensor.name, claimed, tensor.begin);
    }
    claimed = tensor.end;
  }
  const std::int64_t held = file.size() - 8 - length;
  if (claimed != held) {
    file.reject("expected {} bytes of tensors, got {}; the file is {}", claimed, held,
                claimed > held ? "truncated, or its header is wrong" : "longer than it says");
  }
  return header;
}

// ---- Writing

constexpr const char* saving = "save_safetensors";

std::string as_json(const json& value) {
  try {
    return value.dump();
  } catch (const json::type_error&) {
    detail::fail(saving, "expected names and metadata in UTF-8, got {}",
                 value.dump(-1, ' ', false, json::error_handler_t::replace));
  }
}

// Spelt as Python's safetensors spells it, so the same tensors give the same bytes.
std::string header_for(const nn::NamedTensors& tensors, const SafetensorsMetadata& metadata) {
  std::string header = "{";
  if (!metadata.empty()) header += as_json(metadata_key) + ":" + as_json(metadata);
  std::size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    const Dims shape = tensor.sizes();
    const std::size_t begin = std::exchange(offset, offset + tensor.numel() * element_size(tensor.dtype()));
    const StoredType* type = std::ranges::find(stored_types, std::optional(tensor.dtype()), &StoredType::saves);
    if (type == std::end(stored_types))
      detail::fail(saving, "expected a type that the format has, got {}", tensor.dtype());
    header += detail::text(R"({}{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", header == "{" ? "" : ",",
                           as_json(name), type->name, as_json(std::vector(shape.begin(), shape.end())), begin, offset);
  }
  header += "}";
  header.resize((header.size() + 7) / 8 * 8, ' ');
  if (std::ssize(header) > longest_header) {
    detail::fail(saving, "expected names and metadata of at most 100 MB, got {} bytes", header.size());
  }
  return header;
}

}  // namespace

void save_safetensors(const nn::StateDict& tensors, const std::string& path, const SafetensorsSaveOptions& options) {
  std::size_t total = 0;
  for (const auto& [name, tensor] : tensors) {
    if (name == metadata_key) detail::fail(saving, "expected a tensor's name, got {}, which is reserved", name);
    if (!tensor.defined()) detail::fail(saving, "expected a tensor for {}, got an undefined one", name);
    if (tensor.device().type() == DeviceType::meta) {
      detail::fail(saving, "expected values for {}, got a tensor on meta, which has none", name);
    }
    total += tensor.numel() * element_size(tensor.dtype());
  }
  // The wide types go first, so that every tensor is aligned for a reader that maps the file.
  nn::NamedTensors ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(), [](const auto& entry) {
    return std::pair(element_size(entry.second.dtype()), entry.second.dtype());
  });

  const std::string header = header_for(ordered, options.metadata);
  const std::uint64_t length = header.size();
  std::string bytes = std::string(reinterpret_cast<const char*>(&length), 8) + header;
  std::size_t offset = bytes.size();
  bytes.resize(offset + total);
  for (const auto& [name, tensor] : ordered) {
    const std::size_t size = tensor.numel() * element_size(tensor.dtype());
    const Tensor source = detail::dense(saving, tensor);
    detail::with_backend(saving, detail::runtime(tensor.device()), [&](kernels::Backend& backend) {
      if (size > 0) backend.download(&bytes[offset], detail::address(source), size);
    });
    offset += size;
  }
  detail::write_file(path, bytes, saving);
}

nn::StateDict load_safetensors(const std::string& path, const SafetensorsLoadOptions& options) {
  DataFile file("load_safetensors", path);
  nn::StateDict tensors;
  for (const StoredTensor& stored : read_weights_header(file).tensors) {
    tensors.emplace(stored.name, stored.type->read(file, stored.shape, options.device));
  }
  return tensors;
}

SafetensorsMetadata load_safetensors_metadata(const std::string& path) {
  DataFile file("load_safetensors_metadata", path);
  return read_weights_header(file).metadata;
}

}  // namespace tally
