// A random program, which checks itself as it runs.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "reliability/oracle.h"
#include "reliability/repertoire.h"

namespace tally::test {

// What programs have done, to show that they were not refused or skipped throughout.
struct Coverage {
  std::int64_t operations = 0, writes = 0, refused_operations = 0;
  std::int64_t passes = 0, refused_passes = 0;
  std::int64_t gradients = 0, higher_gradients = 0;  // judged, and not zero
};

class Program {
 public:
  Program(std::uint64_t seed, Coverage& coverage);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  // The first fault, after a listing of the program up to it; empty if there is none.
  std::string run();

 private:
  struct Variable {
    int id;
    Tensor tensor;
    Reading value;
    std::optional<Reading> grad = {};  // of a leaf, or after retain_grad(); zeros stand for undefined
    int base = id;                     // the variable that it is a view of
    bool outdated = false;             // a recorded write to its base has made its history wrong

    std::string name() const { return "t" + std::to_string(id); }
  };
  // What a hook saw in the current pass.
  struct Sighting {
    std::size_t term;
    Tensor like;
    Tensor copy = {}, kept = {};
  };
  // Each program has its own, so that rare mixes come up.
  struct Tendencies {
    std::int64_t width;
    double writes, drops, retains, creates, hooks;
    std::vector<const Operation*> operations = {};
  };

  std::size_t below(std::size_t count) { return random_() % count; }
  bool chance(double odds) { return static_cast<double>(below(1000)) < 1000 * odds; }
  Variable& any_variable();
  Variable& any_with_history();
  Variable& define(Tensor tensor, Reading value);
  void drop(int id);
  void say(const std::string& line) { listing_ += line + '\n'; }

  void step();
  void make_leaf();
  void detach();
  void listen();
  void read_grad();
  void operate();
  void perform(const Operation& operation, const std::vector<Variable*>& operands, Choices choices,
               const Tensors& expected);
  void after_write(Variable& target, bool recorded);

  void differentiate();
  void backward(const Tensor& output, const BackwardOptions& options, const std::vector<Seeded>& pass);
  void take_grad(const Tensors& outputs, const GradOptions& options, const std::vector<Seeded>& pass);
  void judge(const std::string& what, const std::vector<Seeded>& pass, std::size_t term, const Tensor& gradient);
  void clear_grad(Variable& variable);

  void accept_refusal(const Error& error, bool writing);
  void check_unshared(const Tensor& fresh) const;
  void check_unchanged() const;

  std::mt19937_64 random_;
  Coverage& coverage_;
  Tendencies tendencies_;
  Oracle oracle_;
  std::deque<Sighting> sightings_;  // hooks point into it
  std::deque<Variable> variables_;
  std::string listing_;
  int next_id_ = 0;
  bool has_written_ = false, has_freed_ = false;
};

}  // namespace tally::test
