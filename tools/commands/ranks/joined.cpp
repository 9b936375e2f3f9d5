// In rwflow-mpi: the ranks.
#include <fmt/format.h>

#include <cstdlib>
#include <thread>

#include "tools/cli/result.hpp"
#include "tools/commands/ranks/cholesky.hpp"
#include "tools/commands/ranks/ranks.hpp"
#include "tools/commands/run/report.hpp"

namespace rwflow::ranks {
namespace {

class MpiTeam final : public Team {
public:
    MpiTeam(mpi::Communicator& ranks, Storage& storage) : ranks_{ranks}, storage_{storage} {}

    void add_up(const Buffer<float>& values) override { ranks_.all_reduce(values); }

    std::vector<std::uint64_t> gather(std::uint64_t value) override {
        std::vector<std::uint64_t> values(ranks_.size());
        values[ranks_.rank()] = value;
        return add_up_all(ranks_, storage_, std::move(values));
    }

private:
    mpi::Communicator& ranks_;
    Storage& storage_;
};

class MpiRanks final : public Ranks {
public:
    MpiRanks() { current = this; }
    MpiRanks(const MpiRanks&) = delete;
    MpiRanks& operator=(const MpiRanks&) = delete;
    // The others may be waiting to make a communicator. A rank that ends without MPI_Finalize ends them too.
    ~MpiRanks() override {
        current = nullptr;
        if (failed_alone_) {
            static const mpi::World* volatile unfinalised = world_.release();
            static_cast<void>(unfinalised);
        }
    }

    [[nodiscard]] int rank() const noexcept override { return world_->rank(); }
    [[nodiscard]] int size() const noexcept override { return world_->size(); }
    [[nodiscard]] Engine engine(const Options& options) const override { return world_->engine(options); }

    [[nodiscard]] std::string own_device(const std::string& name) const override {
        const std::vector<int> gpus = name == "cuda" ? world_->gpus() : std::vector<int>{};
        return gpus.empty() ? name : fmt::format("cuda:{}", gpus.front());
    }

    void as_team(Engine& engine, Storage& storage, Device device, const std::function<void(Team&)>& work) override {
        communicate(engine, storage, device, [&](mpi::Communicator& ranks) {
            MpiTeam team{ranks, storage};
            work(team);
        });
    }

    workloads::Execution factor(Engine& engine, workloads::Cholesky& cholesky, const workloads::Plan& plan,
                                const ResourceList& resources) override {
        Storage storage{engine};
        BlockCyclic run{cholesky, plan, engine.workers()};  // Its operations may outlast an exception.
        workloads::Execution execution;
        communicate(engine, storage, Device{},
                    [&](mpi::Communicator& ranks) { execution = run.factor(ranks, storage, resources); });
        return execution;
    }

    // Before the ranks have met, none knows of another's failure. If rank 0 has it too, it ends the job meanwhile.
    bool speaks(cli::Result& result) override {
        failed_alone_ = !result.failure.empty() && !have_met_ && size() > 1;
        if (failed_alone_ && rank() != 0) {
            std::this_thread::sleep_for(std::chrono::seconds{5});
            result.failure = fmt::format("rank {}: {}", rank(), result.failure);
        }
        if (result.failure.empty() && have_met_) {
            result.json["ranks"] = size();
            result.text += workloads::report_line("ranks", std::to_string(size()));
        }
        return rank() == 0 || failed_alone_;
    }

private:
    void communicate(Engine& engine, Storage& storage, Device device,
                     const std::function<void(mpi::Communicator&)>& work) {
        mpi::Communicator ranks{*world_, engine, storage, {.gpu = device}};
        have_met_ = true;
        try {
            work(ranks);
            ranks.wait_all();
        } catch (const std::exception& error) {
            ranks.give_up(error.what());
            throw;
        }
    }

    std::unique_ptr<mpi::World> world_ = std::make_unique<mpi::World>();
    bool have_met_ = false;
    bool failed_alone_ = false;
};

}  // namespace

std::unique_ptr<Ranks> join(char** /*argv*/) { return std::make_unique<MpiRanks>(); }

}  // namespace rwflow::ranks
