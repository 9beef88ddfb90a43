#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tally/nn/module.h"

namespace tally::optim {

// Where an optimizer keeps all that its next step depends on.
struct StateList {
  struct Setting {
    std::string name;
    double* value = nullptr;
    double below = std::numeric_limits<double>::infinity();
    double least = 0;
  };

  std::vector<Setting> settings = {};  // "lr" among them
  std::map<std::string, bool*> flags = {};
  // One for each parameter, of its shape. As in PyTorch, each is undefined until that parameter's first step.
  std::map<std::string, Tensors*> tensors = {};
  std::vector<std::int64_t>* steps = nullptr;  // one for each parameter, if the optimizer counts them
};

class Optimizer {
 public:
  // Schedules follow an optimizer that is moved. They stay with one that is copied, or is assigned one that has none.
  Optimizer(const Optimizer& other);
  Optimizer(Optimizer&& other) noexcept;
  Optimizer& operator=(const Optimizer& other);
  Optimizer& operator=(Optimizer&& other) noexcept;
  virtual ~Optimizer();

  // Updates each parameter that has a gradient, in place, so a graph that saved one can no longer be differentiated.
  virtual void step() = 0;
  void zero_grad() const;  // drops the gradients
  const Tensors& parameters() const { return parameters_; }

  double get_lr() const;
  void set_lr(double lr);

  // The settings, and what it keeps for each parameter, by the parameter's position. Tensors are not copied.
  nn::StateDict state_dict() const;
  // Copies all of that in, the settings too. If it throws, the optimizer is unchanged.
  void load_state_dict(const nn::StateDict& state);

 protected:
  Optimizer(const char* name, Tensors parameters);

  // Override this to have the four above. Without it they throw.
  virtual StateList list_state();
  void check_listed_settings() const;

 private:
  friend class LRScheduler;

  void replace_parameters(Tensors parameters) noexcept;
  StateList checked_state() const;
  double& listed_lr() const;

  std::string name_;
  Tensors parameters_;
  std::shared_ptr<Optimizer*> address_;  // made by its first schedule, and held weakly by each
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

class SGD : public Optimizer {
 public:
  explicit SGD(Tensors parameters, const SGDOptions& settings = {});
  void step() override;

  SGDOptions options;  // may change between steps

 protected:
  StateList list_state() override;

 private:
  Tensors velocities_;
};

struct AdamOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};

class Adam : public Optimizer {
 public:
  explicit Adam(Tensors parameters, const AdamOptions& settings = {});
  void step() override;

  AdamOptions options;  // may change between steps

 protected:
  StateList list_state() override;

 private:
  friend class AdamW;
  Adam(Tensors parameters, const AdamOptions& settings, bool decoupled);

  bool decoupled_;
  Tensors averages_, square_averages_;
  std::vector<std::int64_t> steps_;
};

struct AdamWOptions {
  double lr = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 1e-2;
};

// Adam whose weight decay shrinks the parameter itself, and so stays out of the averages.
class AdamW : public Adam {
 public:
  explicit AdamW(Tensors parameters, const AdamWOptions& settings = {});
};

struct AdadeltaOptions {
  double lr = 1;
  double rho = 0.9;
  double eps = 1e-6;
  double weight_decay = 0;
};

class Adadelta : public Optimizer {
 public:
  explicit Adadelta(Tensors parameters, const AdadeltaOptions& settings = {});
  void step() override;

  AdadeltaOptions options;  // may change between steps

 protected:
  StateList list_state() override;

 private:
  Tensors square_averages_, square_deltas_;
};

struct RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
};

class RMSprop : public Optimizer {
 public:
  explicit RMSprop(Tensors parameters, const RMSpropOptions& settings = {});
  void step() override;

  RMSpropOptions options;  // may change between steps

 protected:
  StateList list_state() override;

 private:
  Tensors averages_, square_averages_, velocities_;
};

}  // namespace tally::optim
