// Counts the survivors of each family after every step. A family is the objects of one kind that were made at one
// place, so a leak is not hidden by other memory that rises and falls.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <tuple>

#include "tally/analysis/growth/floor.h"
#include "tally/analysis/growth/survivor.h"

namespace tally::detail {

using FamilyId = std::uint32_t;

struct Family {
  FamilyKind kind;
  bool is_plain;
  Floor floor = {};
  std::int64_t count = 0;        // since the loop began, so older objects' deaths make it negative
  std::int64_t delayed = 0;      // deaths that its floor does not have yet
  std::int64_t last_births = 0;  // in one step
  std::int64_t arrivals = 0, arrived_bytes = 0;
  std::int64_t longest_life = 0;  // in steps, of a member that has died

  // The longest piles that were let go at once: one that a backward had used, and one that none had.
  Floor::Release used_pile = {}, unused_pile = {};
  std::int64_t unused_pile_step = 0;  // the last at which such a pile went

  double mean_bytes() const {
    return arrivals > 0 ? static_cast<double>(arrived_bytes) / static_cast<double>(arrivals) : 0;
  }
};

class Census {
 public:
  struct Member {
    std::uint64_t id;
    std::int64_t born;
    FamilyId family;
    bool is_plain;
    bool is_dead = false;
    std::uint64_t predecessor = 0;  // whose place it took
  };
  struct Swelling {
    std::uint32_t site;
    std::int64_t bytes;
  };

  // Objects up to `last_id` are from before the loop.
  explicit Census(std::uint64_t last_id = 0) : last_old_id_(last_id) {}

  // Ends a step. `arrivals` have just become survivors, and are in order of birth. Returns the families that changed.
  std::span<const FamilyId> step(std::span<const Survivor> arrivals, std::span<const Death> deaths,
                                 std::span<const Swelling> swellings = {});

  std::uint64_t last_old_id() const { return last_old_id_; }
  std::int64_t steps() const { return steps_; }
  std::span<const Family> families() const { return families_; }
  std::span<const Member> members() const { return members_; }  // by id, with some dead ones among them
  std::optional<FamilyId> swelling_at(std::uint32_t site) const;

 private:
  // The place that a dead object left in its family.
  struct Vacancy {
    Death death;
    FamilyId family;
    std::int64_t step;
    bool expects_its_own;  // its place of birth is in use, and will likely supply the replacement
    bool is_closed = false;
  };
  // What is known of one place of birth.
  struct Origin {
    FamilyId family;
    Survivor::Shape shape;                       // of its first survivor
    unsigned varying = 0;                        // a bit for each size that has differed since
    bool has_lost = false, has_resumed = false;  // whether one of its objects has died, and another come since
    std::int64_t joined_at = 0;                  // the last step at which one of its objects took another's place
  };

  Origin& origin_of(const Survivor& object);
  Family& change(FamilyId id);
  void bury(const Death& death);
  void admit(std::span<const Survivor> arrivals);
  void fill_vacancies(std::span<const Survivor> arrivals, std::span<Member> members);
  void record(FamilyId id);

  std::uint64_t last_old_id_;
  std::int64_t steps_ = 0;
  using OriginKey = std::tuple<std::uint32_t, FamilyKind, bool>;
  std::map<OriginKey, Origin, std::less<>, Tallied<std::pair<const OriginKey, Origin>>> origins_;
  Vector<Family> families_;
  Vector<Member> members_;
  std::size_t dead_members_ = 0;
  Vector<Vacancy> vacancies_;                          // of the last few steps, oldest first
  Vector<std::pair<FamilyId, std::int64_t>> delayed_;  // deaths, with the step at which each counts

  // Of this step.
  struct Change {
    bool listed = false, used = false;
    std::int64_t births = 0, deaths = 0;
  };
  Vector<Change> changes_;
  Vector<FamilyId> changed_;
};

}  // namespace tally::detail
