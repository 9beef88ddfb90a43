// Printing, in PyTorch's manner.
#include <algorithm>
#include <cmath>
#include <ostream>

#include "tally/engine/autograd/grad_mode.h"
#include "tally/engine/tensor/impl.h"

namespace tally {
namespace {

constexpr std::int64_t most_printed = 1000;  // a larger tensor shows only the edges of each dimension
constexpr std::int64_t edge_items = 3;
constexpr char hole = '\x01';  // where a value goes, once all are known and one format can be chosen

// Lays out the brackets, and collects the shown rows.
void outline(const Tensor& tensor, bool abridged, int indent, std::string& text, Tensors& shown) {
  if (tensor.dim() == 0 || (tensor.dim() == 1 && !abridged)) shown.push_back(tensor);
  if (tensor.dim() == 0) {
    text += hole;
    return;
  }
  const std::int64_t count = tensor.size(0);
  const std::string gap =
      tensor.dim() == 1 ? ", " : "," + std::string(tensor.dim() - 1, '\n') + std::string(indent, ' ');
  text += '[';
  for (std::int64_t i = 0; i < count; ++i) {
    if (i > 0) text += gap;
    if (abridged && i == edge_items && count > 2 * edge_items) {
      text += "..." + gap;
      i = count - edge_items;
    }
    if (tensor.dim() == 1 && !abridged) {
      text += hole;
    } else {
      outline(tensor[i], abridged, indent + 1, text, shown);
    }
  }
  text += ']';
}

std::vector<std::string> format_values(const Tensors& shown) {
  std::vector<std::string> cells;
  std::vector<double> reals;
  for (const Tensor& part : shown) {
    if (is_floating_point(part.dtype())) {
      for (const double value : part.to_vector<double>()) reals.push_back(value);
    } else if (part.dtype() == DType::boolean) {
      for (const bool value : part.to_vector<bool>()) cells.emplace_back(value ? "true" : "false");
    } else {
      for (const std::int64_t value : part.to_vector<std::int64_t>()) cells.push_back(std::to_string(value));
    }
  }
  bool whole = true, scientific = false;
  for (const double value : reals) {
    if (!std::isfinite(value) || value == 0) continue;
    whole &= value == std::floor(value);
    scientific |= std::abs(value) > 1e8 || std::abs(value) < 1e-4;
  }
  for (const double value : reals) {
    cells.push_back(std::isnan(value)             ? "nan"
                    : scientific                  ? fmt::format("{:.4e}", value)
                    : whole && !std::isinf(value) ? fmt::format("{:.0f}.", value)
                                                  : fmt::format("{:.4f}", value));
  }
  return cells;
}

std::string elements_text(const Tensor& tensor) {
  if (tensor.device().type() == DeviceType::meta || tensor.numel() == 0) {
    return detail::text("{}, size={}", tensor.numel() == 0 ? "[]" : "...", tensor.sizes());
  }
  std::string frame, text;
  Tensors shown;
  outline(tensor.detach(), tensor.numel() > most_printed, sizeof("tensor("), frame, shown);
  const std::vector<std::string> cells = format_values(shown);
  std::size_t width = 0, next = 0;
  for (const std::string& cell : cells) width = std::max(width, cell.size());
  for (const char c : frame) text += c == hole ? fmt::format("{:>{}}", cells[next++], width) : std::string(1, c);
  return text;
}

}  // namespace

std::string to_string(const Tensor& tensor) {
  if (!tensor.defined()) return "tensor(undefined)";
  const NoGrad no_grad;
  std::string text = "tensor(" + elements_text(tensor);
  if (tensor.device() != Device()) text += ", device=" + to_string(tensor.device());
  if (tensor.dtype() == DType::f64) text += ", dtype=f64";
  if (tensor.requires_grad()) text += tensor.is_leaf() ? ", requires_grad=true" : ", grad_fn=" + tensor.grad_fn_name();
  return text + ")";
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) { return out << to_string(tensor); }
std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

}  // namespace tally
