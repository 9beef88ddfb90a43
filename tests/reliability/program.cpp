#include "reliability/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>

#include "tally/engine/tensor/impl.h"

namespace tally::test {
namespace {

constexpr TensorOptions f64 = {.dtype = DType::f64};

void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

bool share_memory(const Tensor& a, const Tensor& b) { return detail::impl(a).storage == detail::impl(b).storage; }

bool same_bits(const Tensor& a, const Tensor& b) {
  const std::vector<double> left = a.to_vector<double>(), right = b.to_vector<double>();
  return a.sizes() == b.sizes() && (left.empty() || std::memcmp(left.data(), right.data(), 8 * left.size()) == 0);
}

// Small enough to be quick, and for finite differences to keep their digits.
bool is_tame(const Tensor& x) { return x.dim() <= 4 && x.numel() <= 2048 && (x.abs() < 30).sum().item() == x.numel(); }

Tensor or_zeros(const Tensor& gradient, const Tensor& like) { return gradient.defined() ? gradient : zeros_like(like); }

}  // namespace

Program::Program(std::uint64_t seed, Coverage& coverage) : random_(seed), coverage_(coverage) {
  manual_seed(seed);
  const auto one_of = [&](std::initializer_list<double> odds) { return odds.begin()[below(odds.size())]; };
  // A weight's gradient is postponed only from a width of 16.
  tendencies_ = {.width = std::array{1, 2, 2, 3, 3, 16, 16, 32}[below(8)],
                 .writes = one_of({0, 0.2, 1}),
                 .drops = one_of({0, 0.2, 0.6}),
                 .retains = one_of({0, 0.7, 1}),
                 .creates = one_of({0, 0.3, 0.8}),
                 .hooks = one_of({0, 0.1})};
  const double share = one_of({0.1, 0.3, 1});
  for (const Operation& operation : repertoire()) {
    const double odds =
        share * (operation.arity > 1 ? 2 : 1) * (operation.effect == Operation::write ? tendencies_.writes : 1);
    if (chance(odds) || tendencies_.operations.empty()) tendencies_.operations.push_back(&operation);
  }
}

Program::~Program() {
  while (!variables_.empty()) drop(any_variable().id);
}

std::string Program::run() {
  try {
    for (std::size_t steps = 20 + below(40); steps > 0; --steps) {
      step();
      check_unchanged();
    }
  } catch (const std::exception& fault) {
    return listing_ + "FAULT: " + fault.what();
  }
  return "";
}

void Program::step() {
  if (variables_.size() < 3 || chance(0.04)) return make_leaf();
  if (variables_.size() > 12 || chance(tendencies_.drops / 4)) return drop(variables_[below(variables_.size())].id);
  if (chance(0.03)) return detach();
  if (chance(tendencies_.hooks)) return listen();
  if (chance(0.08)) return read_grad();
  if (chance(0.16)) return differentiate();
  operate();
}

// Half the time it is one of the youngest, so that graphs grow deep.
Program::Variable& Program::any_variable() {
  const std::size_t count = variables_.size();
  return variables_[count - 1 - below(chance(0.5) ? std::min<std::size_t>(count, 2) : count)];
}

Program::Variable& Program::any_with_history() {
  Variable* found = &any_variable();
  for (int tries = 0; tries < 4 && !found->tensor.requires_grad(); ++tries) found = &any_variable();
  return *found;
}

Program::Variable& Program::define(Tensor tensor, Reading value) {
  Variable& made = variables_.emplace_back(Variable{next_id_++, std::move(tensor), std::move(value)});
  say(fmt::format("  -> {} {}", made.name(), to_string(made.tensor.sizes())));
  if (made.tensor.requires_grad() && made.tensor.is_leaf()) clear_grad(made);
  return made;
}

void Program::drop(int id) {
  say(fmt::format("drop t{}", id));
  std::erase_if(variables_, [&](const Variable& variable) { return variable.id == id; });
}

void Program::clear_grad(Variable& variable) {
  variable.tensor.set_grad({});
  variable.grad = oracle_.source(zeros_like(variable.tensor));
}

void Program::make_leaf() {
  const std::int64_t w = tendencies_.width, rows = std::array{1, 1, 2, 2, 3, 0}[below(6)];
  const Dims sizes =
      std::array<Dims, 9>{{{w, w}, {w, w}, {w, w}, {rows, w}, {rows, w}, {w}, {w}, {2, 1, w}, {}}}[below(9)];
  const bool wanted = chance(0.85), positive = chance(0.2);
  say(wanted ? "leaf" : "constant");
  // Away from the kinks at zero.
  const Tensor size = rand(sizes, f64) * (w > 3 ? 0.3 : 1) + 0.1;
  const Tensor tensor = (positive ? size : size * randn(sizes, f64).sign()).requires_grad_(wanted);
  define(tensor, oracle_.source(tensor));
}

void Program::detach() {
  const Variable& from = any_variable();
  const bool wanted = chance(0.5);
  say(from.name() + (wanted ? ".detach().requires_grad_()" : ".detach()"));
  define(from.tensor.detach().requires_grad_(wanted), oracle_.source(from.tensor));
}

void Program::listen() {
  Variable& variable = any_with_history();
  if (!variable.tensor.requires_grad()) return;
  if (!variable.grad && chance(0.4)) {
    say(variable.name() + ".retain_grad()");
    variable.tensor.retain_grad();
    return clear_grad(variable);
  }
  const std::size_t manner = below(3);
  say(variable.name() +
      std::array{" gets a hook that looks", " gets a hook that keeps", " gets a hook that writes"}[manner]);
  Sighting& seen = sightings_.emplace_back(Sighting{variable.value.term, variable.value.elements});
  variable.tensor.register_hook([&seen, manner](const Tensor& gradient) {
    require(!seen.copy.defined(), "a hook ran twice in one pass");
    seen.copy = gradient.detach().clone();
    if (manner == 1) seen.kept = gradient.detach();
    if (manner < 2) return Tensor();
    Tensor replacement = gradient.clone();
    gradient.detach().fill_(7);
    return replacement;
  });
}

void Program::read_grad() {
  std::vector<Variable*> readable;
  for (Variable& one : variables_) {
    if (one.tensor.grad().defined() && is_tame(one.grad->elements)) readable.push_back(&one);
  }
  if (readable.empty()) return;
  Variable& variable = *readable[below(readable.size())];
  say(variable.name() + ".grad().clone()");
  const Tensor copy = variable.tensor.grad().clone();
  define(copy, oracle_.result(copy, {*variable.grad}, [](const Tensors& in) { return in[0]; }));
  if (chance(0.7)) return;
  say(variable.name() + ".set_grad({})");
  clear_grad(variable);
}

// Looks for operands that suit an operation, by trying it on the oracle's copies.
void Program::operate() {
  const Operation& operation = *tendencies_.operations[below(tendencies_.operations.size())];
  for (int tries = 0; tries < 3 * operation.arity; ++tries) {
    std::vector<Variable*> operands;
    Tensors copies, expected;
    for (int i = 0; i < operation.arity; ++i) copies.push_back(operands.emplace_back(&any_variable())->value.elements);
    const auto d = static_cast<std::int64_t>(below(std::max(copies[0].dim(), 1)));
    const Choices choices = {d, copies[0].dim() ? copies[0].size(d) : 1, static_cast<std::int64_t>(below(60))};
    try {
      if (operation.is_smooth_at(copies)) expected = operation.purely(copies, choices);
    } catch (const Error&) {
      continue;
    }
    if (!expected.empty() && std::ranges::all_of(expected, is_tame))
      return perform(operation, operands, choices, expected);
  }
}

void Program::perform(const Operation& operation, const std::vector<Variable*>& operands, Choices choices,
                      const Tensors& expected) {
  const bool writing = operation.effect == Operation::write, recording = !chance(writing ? 0.25 : 0.03);
  const int first = operands[0]->id, base = operands[0]->base;
  Tensors tensors;
  std::vector<Reading> readings;
  std::vector<int> given_up;
  std::string line = fmt::format("{}{} with d = {}, k = {}, of", recording ? "" : "under NoGrad: ", operation.code,
                                 choices.d, choices.k);
  bool outdated = false, recorded = false;
  for (const Variable* operand : operands) {
    tensors.push_back(operand->tensor);
    readings.push_back(operand->value);
    line += " " + operand->name();
    outdated |= operand->outdated;
    recorded |= recording && operand->tensor.requires_grad();
    if (!(writing && operand->id == first) && chance(tendencies_.drops)) given_up.push_back(operand->id);
  }
  for (const int id : given_up) drop(id);
  say(line);

  const Tensor viewed = operation.effect == Operation::view ? tensors[0] : Tensor();
  Tensors results;
  try {
    const GradMode mode(recording);
    results = operation(std::move(tensors), choices);
  } catch (const Error& error) {
    ++coverage_.refused_operations;
    return accept_refusal(error, writing);
  }
  ++(writing ? coverage_.writes : coverage_.operations);
  require(!outdated || !recorded, "a view was used although its base has a new history");

  for (std::size_t i = 0; i < results.size(); ++i) {
    const Tensor& result = results[i];
    require(result.sizes() == expected[i].sizes() && allclose(result, expected[i], {.rtol = 1e-10, .atol = 1e-10}),
            "the result differs from that on copies");
    const auto formula = [&operation, choices, i](const Tensors& in) { return operation.purely(in, choices)[i]; };
    if (writing) {
      Variable& target = *std::ranges::find(variables_, first, &Variable::id);
      if (recorded) target.value = oracle_.result(result, readings, formula);
      return after_write(target, recorded);
    }
    const bool is_view = viewed.defined() && share_memory(result, viewed);
    if (!is_view) check_unshared(result);
    Variable& made = define(result, recorded ? oracle_.result(result, readings, formula) : oracle_.source(result));
    if (is_view) made.base = base;
  }
}

void Program::after_write(Variable& target, bool recorded) {
  has_written_ = true;
  require(!recorded || target.base == target.id, "a write through a view was recorded, but not in its base's history");
  for (Variable& other : variables_) {
    if (!share_memory(other.tensor, target.tensor)) continue;
    other.value.elements = other.tensor.detach().clone();
    other.outdated |= recorded && other.base == target.id && other.id != target.id;
  }
}

void Program::differentiate() {
  const bool accumulates = chance(0.6), create_graph = chance(tendencies_.creates);
  const bool retain_graph = create_graph || chance(tendencies_.retains);
  std::vector<Seeded> pass;
  Tensors outputs, seeds;
  for (std::size_t count = accumulates ? 1 : 1 + below(2); count > 0; --count) {
    const Variable &output = any_with_history(), &other = any_variable();
    const bool lends = other.tensor.sizes() == output.tensor.sizes() && !other.outdated && chance(0.3);
    const Dims sizes = output.tensor.sizes();
    seeds.push_back(lends ? other.tensor : chance(0.3) ? randn({}, f64).expand(sizes) : randn(sizes, f64));
    outputs.push_back(output.tensor);
    pass.push_back({output.value, lends ? other.value : oracle_.source(seeds.back())});
    say(fmt::format("{} of {}, seed {}, retain_graph {}, create_graph {}", accumulates ? "backward" : "grad",
                    output.name(), lends ? other.name() : to_string(seeds.back().strides()), retain_graph,
                    create_graph));
    if (output.tensor.requires_grad()) continue;
    // It claims to depend on no leaf, and is held to that.
    for (const Variable& leaf : variables_) {
      if (leaf.grad && leaf.tensor.is_leaf())
        judge(leaf.name(), {pass.back()}, leaf.value.term, zeros_like(leaf.tensor));
    }
    return;
  }

  for (Sighting& seen : sightings_) seen.copy = seen.kept = Tensor();
  has_freed_ |= !retain_graph;
  try {
    if (accumulates) {
      backward(outputs[0], {retain_graph, create_graph, seeds[0]}, pass);
    } else {
      take_grad(outputs, {retain_graph, create_graph, seeds, true}, pass);
    }
  } catch (const Error& error) {
    ++coverage_.refused_passes;
    for (Variable& variable : variables_) {
      if (variable.grad) clear_grad(variable);  // some may have had their share, and some not
    }
    return accept_refusal(error, false);
  }
  ++coverage_.passes;
  for (const Sighting& seen : sightings_) {
    // grad() goes only where its inputs are, but backward() must call each hook that a gradient reaches.
    if (accumulates || seen.copy.defined()) judge("a hook", pass, seen.term, or_zeros(seen.copy, seen.like));
    require(!seen.kept.defined() || same_bits(seen.kept, seen.copy), "a gradient that a hook kept was overwritten");
  }
  if (accumulates && create_graph) read_grad();
}

void Program::backward(const Tensor& output, const BackwardOptions& options, const std::vector<Seeded>& pass) {
  output.backward(options);
  for (Variable& variable : variables_) {
    if (!variable.grad) continue;
    const std::size_t term = variable.value.term;
    const Tensor total = or_zeros(variable.tensor.grad(), variable.tensor);
    check_unshared(total);
    judge(variable.name() + ".grad()", pass, term, total.detach() - variable.grad->elements);
    if (!is_tame(total.detach()) || !oracle_.can_judge(pass, term)) {
      clear_grad(variable);
    } else if (options.create_graph) {
      variable.grad = oracle_.gradient(total, pass, term, *variable.grad);
    } else if (!total.requires_grad()) {
      variable.grad = oracle_.source(total);
    }
  }
}

void Program::take_grad(const Tensors& outputs, const GradOptions& options, const std::vector<Seeded>& pass) {
  std::vector<const Variable*> targets;
  Tensors inputs;
  for (const Variable& variable : variables_) {
    if (!variable.tensor.requires_grad() || !chance(variable.tensor.is_leaf() ? 0.6 : 0.2)) continue;
    inputs.push_back(targets.emplace_back(&variable)->tensor);
    say("  for " + variable.name());
  }
  if (inputs.empty()) return;
  const Tensors results = grad(outputs, inputs, options);
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::size_t term = targets[i]->value.term;
    const Tensor result = or_zeros(results[i], inputs[i]);
    judge("the gradient for " + targets[i]->name(), pass, term, result);
    const auto is_result = [&](const Variable& variable) { return variable.tensor.is_same(result); };
    if (!results[i].defined() || !is_tame(result.detach()) || !oracle_.can_judge(pass, term)) continue;
    if (std::ranges::any_of(variables_, is_result)) continue;  // a seed may come straight back
    define(result, options.create_graph ? oracle_.gradient(result, pass, term, oracle_.source(zeros_like(result)))
                                        : oracle_.source(result));
  }
}

void Program::judge(const std::string& what, const std::vector<Seeded>& pass, std::size_t term,
                    const Tensor& gradient) {
  if (!oracle_.can_judge(pass, term)) return;
  const std::string mismatch = oracle_.mismatch(pass, term, gradient);
  require(mismatch.empty(), what + ": " + mismatch);
  if ((gradient != 0).sum().item() > 0)
    ++(oracle_.is_higher_order(pass) ? coverage_.higher_gradients : coverage_.gradients);
}

// Throwing is right only for a documented reason, and only if the program has given that reason.
void Program::accept_refusal(const Error& error, bool writing) {
  const std::string message = error.what();
  const auto says = [&](const char* phrase) { return message.find(phrase) != message.npos; };
  say("  refused: " + message.substr(0, 60));
  require((has_written_ && says("modified in place")) || (has_freed_ && says("a second time")) ||
              (writing && (says("got a view") || says("got a leaf") || says("got an expanded one"))),
          "refused without cause: " + message);
}

void Program::check_unshared(const Tensor& fresh) const {
  for (const Variable& variable : variables_) {
    const Tensor gradient = variable.tensor.grad();
    require(!share_memory(fresh, variable.tensor) &&
                (!gradient.defined() || gradient.is_same(fresh) || !share_memory(fresh, gradient)),
            "a new tensor shares memory with " + variable.name());
  }
}

// No shortcut may overwrite what the program can still see.
void Program::check_unchanged() const {
  for (const Variable& variable : variables_) {
    if (!same_bits(variable.tensor, variable.value.elements)) require(false, variable.name() + " has changed");
    const Tensor gradient = variable.tensor.grad();
    if (gradient.defined() && !(variable.grad && equal(gradient, variable.grad->elements))) {
      require(false, variable.name() + ".grad() has changed");
    }
  }
}

}  // namespace tally::test
