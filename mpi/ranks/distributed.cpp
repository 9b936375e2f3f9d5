// Where an operation on distributed buffers runs, and which versions travel for it.
//
// Note [Sending each version once]
// All ranks see the same pushes. The owner of a buffer lists the ranks that it has sent the current version, and each
// of those keeps its copy. A writer empties the list and drops the copies. So both sides know, without asking, whether
// a reader needs a message. Each version gets a new buffer, which waits for no reader of the one before.
#include "engine/base/fold.hpp"
#include "engine/base/text.hpp"
#include "mpi/ranks/rank.hpp"

namespace rwflow::detail::net {
namespace {

void drop_copies(Spread& spread, int own) {
    spread.holders.clear();
    spread.sends.clear();
    if (spread.owner != own) {
        spread.local = {};
        spread.taint = nullptr;
    }
}

// A buffer that is named twice counts once, and with two different accesses as `write` (rule 3).
void merge_uses(std::vector<SpreadUse>& uses) {
    std::ranges::sort(uses, {}, [](const SpreadUse& use) { return use.spread->id; });
    std::size_t kept = 0;
    for (const SpreadUse& use : uses) {
        if (kept == 0 || uses[kept - 1].spread != use.spread) {
            uses[kept++] = use;
        } else if (uses[kept - 1].mode != use.mode) {
            uses[kept - 1].mode = AccessMode::write;
        }
    }
    uses.resize(kept);
}

// The commutes of a run all see the version before it, and share the taint of the one after it.
void follow_taints(Watch& watch, Spread& spread, AccessMode mode) {
    const bool commutes = mode == AccessMode::commute;
    const bool goes_on = commutes && spread.taint_before_commutes != nullptr;
    if (!goes_on) {
        spread.taint_before_commutes = commutes ? spread.taint : nullptr;
    }
    if (mode != AccessMode::overwrite) {
        watch.inputs.push_back(commutes ? spread.taint_before_commutes : spread.taint);
    }
    if (mode != AccessMode::read) {
        spread.taint = goes_on ? spread.taint : std::make_shared<Taint>();
        watch.outputs.push_back(spread.taint);
    }
}

// Every rank does this for every push, so all give the same advice without a message.
void follow_lineage(std::span<const SpreadUse> uses, std::uint64_t lineage, std::uint64_t number) {
    for (const SpreadUse& use : uses) {
        lineage |= use.mode != AccessMode::overwrite ? use.spread->lineage : 0;
    }
    for (const SpreadUse& use : uses) {
        if (use.mode != AccessMode::read) {
            use.spread->lineage = lineage;
            use.spread->written_at = number;
        }
    }
}

}  // namespace

std::shared_ptr<Spread> Rank::make(std::size_t size_bytes, int owner, std::string_view name, SourceLocation location) {
    begin_call();
    check_rank(owner, "make a buffer on");
    auto spread = std::make_shared<Spread>();
    spread->communicator = identity_;
    spread->id = ++buffers_;
    spread->owner = owner;
    spread->size_bytes = size_bytes;
    spread->name = name;
    if (owner == own) {
        spread->local = Buffers::range(storage.pinned<std::byte>(size_bytes, name));
        spread->taint = std::make_shared<Taint>();
    }
    if (spreads_.size() == spreads_.capacity()) {
        std::erase_if(spreads_, [](const std::weak_ptr<Spread>& each) { return each.expired(); });
        spreads_.reserve(2 * spreads_.size());
    }
    spreads_.push_back(spread);
    enter(Call::buffer, fold(fold_text(name, size_bytes), owner), name, location);
    return spread;
}

int Rank::choose_rank(const int* chosen, const PushOptions& options, std::span<const SpreadUse> uses) const {
    const auto refuse = [&](const std::string& reason) {
        throw std::invalid_argument{"cannot push" + (options.name.empty() ? "" : ' ' + quote(options.name)) + ": " +
                                    reason};
    };
    if (options.always) {
        refuse("a poisoned buffer is not sent, so `always` needs a Storage. Call clear_error first instead.");
    }
    int rank = -1;
    if (chosen != nullptr) {
        check_rank(rank = *chosen, "push on");
    }
    for (const SpreadUse& use : uses) {
        const Spread& spread = check_spread(use, "push");
        if (use.mode != AccessMode::read && rank >= 0 && rank != spread.owner) {
            refuse("it runs on rank " + std::to_string(rank) + ", but writes " + quote(spread.name) + " of rank " +
                   std::to_string(spread.owner) + ". Give what it writes one owner, or split it.");
        }
        rank = use.mode != AccessMode::read ? spread.owner : rank;
    }
    if (rank < 0 && uses.empty()) {
        refuse("it names no distributed buffer, so no rank owns it. Use push_on, or Storage::push.");
    }
    return rank >= 0 ? rank : uses.front().spread->owner;
}

WatchPtr Rank::plan(const int* chosen, const PushOptions& options, std::vector<SpreadUse>& uses) {
    begin_call();
    const int rank = choose_rank(chosen, options, uses);
    const std::uint64_t name_and_rank = fold_text(options.name, rank);
    std::uint64_t details = name_and_rank;
    for (const SpreadUse& use : uses) {
        details = fold(details, 4 * use.spread->id + static_cast<std::uint64_t>(use.mode));
    }
    const SourceLocation inferred = uses.empty() ? SourceLocation{"unknown", 0} : uses.front().location;
    enter(Call::push, details, options.name, options.location.file != nullptr ? options.location : inferred);
    follow_lineage(uses, lineage_bit(name_and_rank), number_);

    for (const SpreadUse& use : uses) {
        use.mode == AccessMode::read ? bring(use, rank) : drop_copies(*use.spread, own);
    }
    if (rank != own) {
        return nullptr;
    }
    WatchPtr watch = new_watch(true);
    merge_uses(uses);
    watch->inputs.reserve(uses.size());
    for (const SpreadUse& use : uses) {
        follow_taints(*watch, *use.spread, use.mode);
    }
    return watch;
}

void Rank::bring(const SpreadUse& use, int to) {
    Spread& spread = *use.spread;
    const bool sends = own == spread.owner;
    if (to == spread.owner || (sends ? std::ranges::binary_search(spread.holders, to) : own != to) ||
        (!sends && spread.local.handle)) {
        return;
    }
    const Address address{ledger_.next_key(sends, sends ? to : spread.owner, Key::versions, use.location),
                          pruned_ ? fold_text(spread.name, spread.size_bytes) : ledger_.digest()};
    WatchPtr watch = new_watch(true);
    const SpreadAccess<std::byte> access{{&spread, sends ? AccessMode::read : AccessMode::overwrite, use.location}};
    follow_taints(*watch, spread, access.mode);
    if (sends) {
        spread.holders.insert(std::ranges::lower_bound(spread.holders, to), to);
        if (!progress_.has_thread()) {
            spread.sends.push_back(watch->flag);
        }
        push_send(localise(access), address, std::move(watch));
    } else {
        spread.local = Buffers::range(storage.pinned<std::byte>(spread.size_bytes, spread.name));
        push_receive(localise(access), address, std::move(watch));
    }
}

// A copy may be poisoned too, and lacks the elements if so.
void Rank::forget(const SpreadUse& use, bool heal) {
    begin_call();
    Spread& spread = check_spread(use, heal ? "clear the error" : "drop the copies");
    enter(heal ? Call::clear_error : Call::drop_copies, spread.id, spread.name, use.location);
    drop_copies(spread, own);
    if (heal) {
        spread.written_at = 0;
        spread.lineage = 0;
    }
    if (heal && spread.owner == own) {
        storage.clear_error(Buffers::make<std::byte>(spread.local));
        spread.taint = std::make_shared<Taint>();
        spread.taint_before_commutes = nullptr;
    }
}

}  // namespace rwflow::detail::net
