// The CUDA runtime's calls for devices, errors, streams, events and memory.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <utility>

#include "tests/support/cuda/runtime/machine.hpp"
#include "tests/support/cuda/runtime/sanitizer.hpp"

using namespace stand_in;

namespace {

constexpr Subject no_context{.needs_context = false};

struct ErrorText {
    cudaError_t code;
    const char* name;
    const char* text;
};

#define ERROR_TEXT(code, text) \
    { code, #code, text }
constexpr ErrorText error_texts[] = {
    ERROR_TEXT(cudaSuccess, "no error"),
    ERROR_TEXT(cudaErrorInvalidValue, "invalid argument"),
    ERROR_TEXT(cudaErrorMemoryAllocation, "out of memory"),
    ERROR_TEXT(cudaErrorInitializationError, "initialization error"),
    ERROR_TEXT(cudaErrorCudartUnloading, "driver shutting down"),
    ERROR_TEXT(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    ERROR_TEXT(cudaErrorStubLibrary, "CUDA driver is a stub library"),
    ERROR_TEXT(cudaErrorInsufficientDriver, "CUDA driver version is insufficient for CUDA runtime version"),
    ERROR_TEXT(cudaErrorInvalidDeviceFunction, "invalid device function"),
    ERROR_TEXT(cudaErrorNoDevice, "no CUDA-capable device is detected"),
    ERROR_TEXT(cudaErrorInvalidDevice, "invalid device ordinal"),
    ERROR_TEXT(cudaErrorNoKernelImageForDevice, "no kernel image is available for execution on the device"),
    ERROR_TEXT(cudaErrorPeerAccessUnsupported, "peer access is not supported between these two devices"),
    ERROR_TEXT(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    ERROR_TEXT(cudaErrorNotReady, "device not ready"),
    ERROR_TEXT(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    ERROR_TEXT(cudaErrorLaunchOutOfResources, "too many resources requested for launch"),
    ERROR_TEXT(cudaErrorPeerAccessAlreadyEnabled, "peer access is already enabled"),
    ERROR_TEXT(cudaErrorAssert, "device-side assert triggered"),
    ERROR_TEXT(cudaErrorHostMemoryAlreadyRegistered, "part or all of the requested memory range is already mapped"),
    ERROR_TEXT(cudaErrorHostMemoryNotRegistered, "pointer does not correspond to a registered memory region"),
    ERROR_TEXT(cudaErrorMisalignedAddress, "misaligned address"),
    ERROR_TEXT(cudaErrorLaunchFailure, "unspecified launch failure"),
    ERROR_TEXT(cudaErrorStreamCaptureUnsupported, "operation not permitted when stream is capturing"),
    ERROR_TEXT(cudaErrorStreamCaptureInvalidated, "operation failed due to a previous error during capture"),
    ERROR_TEXT(cudaErrorUnknown, "unknown error"),
};

ErrorText text_of(cudaError_t code) {
    for (const ErrorText& entry : error_texts) {
        if (entry.code == code) {
            return entry;
        }
    }
    return {code, "unrecognized error code", "unrecognized error code"};
}

cudaError_t last_error(const char* name, bool clear) {
    call(name, no_context, [](Machine&) {});
    const Lock lock;
    return clear ? std::exchange(this_thread().last_error, cudaSuccess) : this_thread().last_error;
}

cudaError_t create_stream(const char* name, cudaStream_t* handle, unsigned flags) {
    return call(name, {}, [&](Machine& machine) {
        require(handle != nullptr && flags <= cudaStreamNonBlocking);
        const auto kind = flags == cudaStreamNonBlocking ? Stream::Kind::non_blocking : Stream::Kind::blocking;
        *handle = new_handle<cudaStream_t>();
        machine.created_streams[*handle] = &machine.streams.create(this_thread().device, kind);
    });
}

void* allocate(Machine& machine, int device, std::size_t size_bytes) {
    require(size_bytes <= machine.config.memory_bytes - machine.memory.allocated_bytes(device),
            cudaErrorMemoryAllocation);
    return size_bytes == 0 ? nullptr : machine.memory.allocate_on_device(device, size_bytes, machine.streams.random());
}

enum class Place { device, page_locked, pageable };

Place place_of(const Machine& machine, const void* data, std::size_t size_bytes, cudaMemcpyKind kind, bool on_device) {
    const auto block = machine.memory.find(data);
    if (block && block->device < 0) {
        require(range_of(data, size_bytes).end <= block->range.end);
        return Place::page_locked;
    }
    if (block || machine.memory.was_freed(data)) {
        require(on_device || kind == cudaMemcpyDefault);
        return Place::device;
    }
    return on_device ? Place::device : Place::pageable;
}

struct Rows {
    std::size_t count = 1;
    std::size_t target_pitch_bytes = 0;
    std::size_t source_pitch_bytes = 0;
};

void copy(Machine& machine, const char* name, void* target, const void* source, std::size_t row_bytes,
          cudaMemcpyKind kind, cudaStream_t handle, bool synchronous, Rows rows = {}) {
    Stream& stream = machine.stream(handle);
    const std::size_t size_bytes = rows.count * row_bytes;
    if (size_bytes == 0) {
        return;
    }
    require(target != nullptr && source != nullptr);
    const bool within = kind == cudaMemcpyDeviceToDevice;
    const Place from = place_of(machine, source, (rows.count - 1) * rows.source_pitch_bytes + row_bytes, kind,
                                within || kind == cudaMemcpyDeviceToHost);
    const Place to = place_of(machine, target, (rows.count - 1) * rows.target_pitch_bytes + row_bytes, kind,
                              within || kind == cudaMemcpyHostToDevice);
    const bool pageable = from == Place::pageable || to == Place::pageable;
    if (pageable) {
        machine.forbid_in_recording(stream);
    }
    Counts& counts = machine.counts;
    counts.host_synchronisations += synchronous || pageable ? 1 : 0;
    counts.blocking_copies += !synchronous && pageable ? 1 : 0;
    if (to == Place::device) {
        (from == Place::device ? counts.bytes_between_devices : counts.bytes_to_device) += size_bytes;
    } else if (from == Place::device) {
        counts.bytes_to_host += size_bytes;
    }
    if (synchronous && from == Place::pageable) {
        machine.wait(machine.streams.end_of(stream), stream.device);
    }

    // Pageable memory is touched only inside the call.
    const auto staged = std::make_shared<std::string>(pageable ? size_bytes : 0, '\0');
    Submission submission{machine, stream, name, true};
    const auto target_row = [&](std::size_t row) { return static_cast<char*>(target) + row * rows.target_pitch_bytes; };
    std::vector<std::pair<void*, const void*>> moves(rows.count);
    for (std::size_t row = 0; row < rows.count; ++row) {
        const char* const source_row = static_cast<const char*>(source) + row * rows.source_pitch_bytes;
        char* const staged_row = pageable ? staged->data() + row * row_bytes : nullptr;
        moves[row].second = from == Place::pageable ? std::memcpy(staged_row, source_row, row_bytes)
                                                    : submission.access(source_row, row_bytes, 1, false);
        moves[row].first = to == Place::pageable ? staged_row : submission.access(target_row(row), row_bytes, 1, true);
    }
    submission.issue([moves = std::move(moves), row_bytes, staged] {
        for (const auto& [out, in] : moves) {
            std::memmove(out, in, row_bytes);
        }
    });
    if (to == Place::pageable || (synchronous && (to == Place::page_locked || from == Place::page_locked))) {
        machine.wait(stream.clock, stream.device);
    }
    for (std::size_t row = 0; to == Place::pageable && row < rows.count; ++row) {
        std::memcpy(target_row(row), staged->data() + row * row_bytes, row_bytes);
    }
}

cudaError_t set_bytes(const char* name, void* target, int value, std::size_t size_bytes, cudaStream_t handle) {
    return call(name, {.stream = handle}, [&](Machine& machine) {
        Submission submission{machine, machine.stream(handle), name, false};
        if (void* const out = submission.access(target, size_bytes, 1, true); size_bytes > 0) {
            submission.issue([=] { std::memset(out, value, size_bytes); });
        }
    });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

STAND_IN_EXPORT const char* cudaGetErrorName(cudaError_t code) { return text_of(code).name; }
STAND_IN_EXPORT const char* cudaGetErrorString(cudaError_t code) { return text_of(code).text; }
STAND_IN_EXPORT cudaError_t cudaGetLastError() { return last_error(__func__, true); }
STAND_IN_EXPORT cudaError_t cudaPeekAtLastError() { return last_error(__func__, false); }

STAND_IN_EXPORT cudaError_t cudaDriverGetVersion(int* version) {
    {
        const Lock lock;
        if (const Driver driver = process().machine->config.driver; start_up_error() != cudaSuccess) {
            *version = driver == Driver::absent ? 0 : driver == Driver::too_old ? CUDART_VERSION - 960 : CUDART_VERSION;
            return cudaSuccess;
        }
    }
    return call(__func__, no_context, [&](Machine&) { *version = CUDART_VERSION; });
}

STAND_IN_EXPORT cudaError_t cudaRuntimeGetVersion(int* version) {
    if (const Lock lock; start_up_error() != cudaSuccess) {
        *version = CUDART_VERSION;
        return cudaSuccess;
    }
    return call(__func__, no_context, [&](Machine&) { *version = CUDART_VERSION; });
}

STAND_IN_EXPORT cudaError_t cudaGetDeviceCount(int* count) {
    return call(__func__, no_context, [&](Machine& machine) { *count = machine.config.devices; });
}

STAND_IN_EXPORT cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
    return call(__func__, no_context, [&](Machine& machine) {
        machine.require_device(device);
        *properties = {};
        std::snprintf(properties->name, sizeof properties->name, "rwflow stand-in");
        properties->totalGlobalMem = machine.config.memory_bytes;
        properties->major = machine.config.capability / 10;
        properties->minor = machine.config.capability % 10;
        properties->multiProcessorCount = 4;
        properties->warpSize = 32;
        properties->maxThreadsPerBlock = 1024;
        properties->asyncEngineCount = 2;
        properties->concurrentKernels = properties->unifiedAddressing = properties->canMapHostMemory = 1;
        properties->hostRegisterSupported = properties->memoryPoolsSupported = 1;
        properties->pciDomainID = 0xFFFF;
        properties->pciBusID = device + 1;
    });
}

STAND_IN_EXPORT cudaError_t cudaDeviceGetPCIBusId(char* text, int size, int device) {
    return call(__func__, no_context, [&](Machine& machine) {
        machine.require_device(device);
        require(text != nullptr && size > 0);
        std::snprintf(text, size, "FFFF:%02X:00.0", device + 1);
    });
}

STAND_IN_EXPORT cudaError_t cudaGetDevice(int* device) {
    return call(__func__, no_context, [&](Machine&) { *device = this_thread().device; });
}

STAND_IN_EXPORT cudaError_t cudaSetDevice(int device) {
    return call(__func__, no_context, [&](Machine& machine) {
        machine.require_device(device);
        this_thread().device = device;
    });
}

STAND_IN_EXPORT cudaError_t cudaDeviceSynchronize() {
    return call(__func__, {}, [](Machine& machine) {
        ++machine.counts.host_synchronisations;
        machine.wait(machine.streams.end_of_device(this_thread().device), this_thread().device);
    });
}

STAND_IN_EXPORT cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
    return call(__func__, no_context, [&](Machine& machine) {
        machine.require_device(device);
        machine.require_device(peer);
        *can = machine.config.peer_access && device != peer ? 1 : 0;
    });
}

STAND_IN_EXPORT cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned flags) {
    return call(__func__, {}, [&](Machine& machine) {
        require(flags == 0);
        machine.require_device(peer);
        require(peer != this_thread().device, cudaErrorInvalidDevice);
        require(machine.config.peer_access, cudaErrorPeerAccessUnsupported);
        require(machine.peers.emplace(this_thread().device, peer).second, cudaErrorPeerAccessAlreadyEnabled);
    });
}

STAND_IN_EXPORT cudaError_t cudaStreamCreate(cudaStream_t* handle) { return create_stream(__func__, handle, 0); }

STAND_IN_EXPORT cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
    return create_stream(__func__, handle, flags);
}

STAND_IN_EXPORT cudaError_t cudaStreamDestroy(cudaStream_t handle) {
    return call(__func__, {.stream = handle, .releases = true}, [&](Machine& machine) {
        Stream& stream = machine.stream(handle);
        require(machine.created_streams.erase(handle) == 1, cudaErrorInvalidResourceHandle);
        stream.destroyed = true;
    });
}

STAND_IN_EXPORT cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
    return call(__func__, {.stream = handle}, [&](Machine& machine) {
        const Stream& stream = machine.stream(handle);
        ++machine.counts.host_synchronisations;
        machine.wait(machine.streams.end_of(stream), stream.device);
    });
}

STAND_IN_EXPORT cudaError_t cudaStreamQuery(cudaStream_t handle) {
    cudaError_t answer = cudaSuccess;
    const cudaError_t code = call(__func__, {.stream = handle}, [&](Machine& machine) {
        Stream& stream = machine.stream(handle);
        answer = machine.query(machine.streams.end_of(stream), stream.device, stream.patience);
    });
    return code != cudaSuccess ? code : answer;
}

STAND_IN_EXPORT cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t awaited, unsigned flags) {
    return call(__func__, {.stream = handle}, [&](Machine& machine) {
        require(flags == 0);
        Stream& stream = machine.stream(handle);
        if (const Event& event = machine.event(awaited); event.time) {
            machine.counts.cross_stream_waits += event.stream != handle ? 1 : 0;
            machine.streams.enqueue(stream, {.after = event.clock});
        }
    });
}

STAND_IN_EXPORT cudaError_t cudaLaunchHostFunc(cudaStream_t handle, cudaHostFn_t function, void* data) {
    return call(__func__, {.stream = handle}, [&](Machine& machine) {
        Stream& stream = machine.stream(handle);
        machine.streams.enqueue(stream, {.work = [function, data, &stream] {
                                    sanitizer::acquire(&stream);
                                    sanitizer::show();
                                    function(data);
                                    sanitizer::hide();
                                    sanitizer::release(&stream);
                                }});
    });
}

STAND_IN_EXPORT cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) {
    return call(__func__, {}, [&](Machine& machine) {
        require(handle != nullptr);
        *handle = new_handle<cudaEvent_t>();
        machine.events[*handle] = {.device = this_thread().device, .timed = (flags & cudaEventDisableTiming) == 0};
    });
}

STAND_IN_EXPORT cudaError_t cudaEventCreate(cudaEvent_t* handle) { return cudaEventCreateWithFlags(handle, 0); }

STAND_IN_EXPORT cudaError_t cudaEventDestroy(cudaEvent_t handle) {
    return call(__func__, {.event = handle, .releases = true}, [&](Machine& machine) {
        machine.event(handle);
        machine.events.erase(handle);
    });
}

STAND_IN_EXPORT cudaError_t cudaEventRecord(cudaEvent_t recorded, cudaStream_t handle) {
    return call(__func__, {.stream = handle}, [&](Machine& machine) {
        Stream& stream = machine.stream(handle);
        Event& event = machine.event(recorded);
        require(event.device == stream.device, cudaErrorInvalidResourceHandle);
        event.time = std::make_shared<std::chrono::steady_clock::time_point>();
        machine.streams.enqueue(stream, {.work = [time = event.time] { *time = std::chrono::steady_clock::now(); }});
        event.stream = handle;
        event.clock = stream.clock;
        event.patience = -1;
    });
}

STAND_IN_EXPORT cudaError_t cudaEventQuery(cudaEvent_t handle) {
    cudaError_t answer = cudaSuccess;
    const cudaError_t code = call(__func__, {.event = handle}, [&](Machine& machine) {
        Event& event = machine.event(handle);
        answer = machine.query(event.clock, event.device, event.patience);
    });
    return code != cudaSuccess ? code : answer;
}

STAND_IN_EXPORT cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
    return call(__func__, {.event = handle}, [&](Machine& machine) {
        const Event& event = machine.event(handle);
        ++machine.counts.host_synchronisations;
        machine.wait(event.clock, event.device);
    });
}

STAND_IN_EXPORT cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t first, cudaEvent_t second) {
    return call(__func__, {.event = first}, [&](Machine& machine) {
        const Event& start = machine.event(first);
        const Event& end = machine.event(second);
        require(start.timed && end.timed && start.time && end.time && start.device == end.device,
                cudaErrorInvalidResourceHandle);
        require(machine.streams.has_run(start.clock) && machine.streams.has_run(end.clock), cudaErrorNotReady);
        *milliseconds = std::chrono::duration<float, std::milli>{*end.time - *start.time}.count();
    });
}

STAND_IN_EXPORT cudaError_t cudaMemGetInfo(std::size_t* free_bytes, std::size_t* total_bytes) {
    return call(__func__, {}, [&](Machine& machine) {
        *total_bytes = machine.config.memory_bytes;
        *free_bytes = *total_bytes - machine.memory.allocated_bytes(this_thread().device);
    });
}

STAND_IN_EXPORT cudaError_t cudaMalloc(void** data, std::size_t size_bytes) {
    return call(__func__, {}, [&](Machine& machine) { *data = allocate(machine, this_thread().device, size_bytes); });
}

STAND_IN_EXPORT cudaError_t cudaFree(void* data) {
    return call(__func__, {.memory = data, .releases = true}, [&](Machine& machine) {
        if (data != nullptr) {
            machine.release_block(data, Block::Kind::device, "cudaFree");
        }
    });
}

// Both count as writes on their stream, so that a use which is not ordered between them shows.
STAND_IN_EXPORT cudaError_t cudaMallocAsync(void** data, std::size_t size_bytes, cudaStream_t handle) {
    return call(__func__, {.stream = handle}, [&](Machine& machine) {
        Stream& stream = machine.stream(handle);
        *data = allocate(machine, stream.device, size_bytes);
        Submission submission{machine, stream, "cudaMallocAsync", true};
        submission.access(*data, size_bytes, 1, true);
        submission.issue([] {});
    });
}

STAND_IN_EXPORT cudaError_t cudaFreeAsync(void* data, cudaStream_t handle) {
    return call(__func__, {.stream = handle}, [&](Machine& machine) {
        const auto block = machine.memory.find(data);
        require(block && block->device >= 0 && block->range.begin == range_of(data, 0).begin);
        Submission submission{machine, machine.stream(handle), "cudaFreeAsync", true};
        submission.access(data, block->range.end - block->range.begin, 1, true);
        submission.issue([&machine, block] {
            machine.history.forget(block->range);
            machine.memory.remove(*block);
        });
    });
}

STAND_IN_EXPORT cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
    return call(__func__, {}, [&](Machine& machine) {
        machine.require_device(device);
        *pool = new_handle<cudaMemPool_t>();
    });
}

STAND_IN_EXPORT cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr, void* value) {
    return call(__func__, {}, [&](Machine&) { require(pool != nullptr && value != nullptr); });
}

STAND_IN_EXPORT cudaError_t cudaHostAlloc(void** data, std::size_t size_bytes, unsigned) {
    return call(__func__, {}, [&](Machine& machine) {
        *data = size_bytes == 0 ? nullptr : machine.memory.allocate_on_host(size_bytes);
    });
}

STAND_IN_EXPORT cudaError_t cudaMallocHost(void** data, std::size_t size_bytes) {
    return cudaHostAlloc(data, size_bytes, 0);
}

STAND_IN_EXPORT cudaError_t cudaFreeHost(void* data) {
    return call(__func__, {.releases = true}, [&](Machine& machine) {
        if (data != nullptr) {
            machine.release_block(data, Block::Kind::host_allocated, "cudaFreeHost");
        }
    });
}

STAND_IN_EXPORT cudaError_t cudaHostRegister(void* data, std::size_t size_bytes, unsigned) {
    return call(__func__, {}, [&](Machine& machine) {
        require(data != nullptr && size_bytes > 0);
        require(machine.memory.register_host(range_of(data, size_bytes)), cudaErrorHostMemoryAlreadyRegistered);
    });
}

STAND_IN_EXPORT cudaError_t cudaHostUnregister(void* data) {
    return call(__func__, {.releases = true},
                [&](Machine& machine) { machine.release_block(data, Block::Kind::registered, "cudaHostUnregister"); });
}

STAND_IN_EXPORT cudaError_t cudaMemcpy(void* target, const void* source, std::size_t size_bytes, cudaMemcpyKind kind) {
    return call(__func__, {}, [&](Machine& machine) {
        copy(machine, "cudaMemcpy", target, source, size_bytes, kind, nullptr, true);
    });
}

STAND_IN_EXPORT cudaError_t cudaMemcpyAsync(void* target, const void* source, std::size_t size_bytes,
                                            cudaMemcpyKind kind, cudaStream_t handle) {
    return call(__func__, {.stream = handle}, [&](Machine& machine) {
        copy(machine, "cudaMemcpyAsync", target, source, size_bytes, kind, handle, false);
    });
}

STAND_IN_EXPORT cudaError_t cudaMemcpy2DAsync(void* target, std::size_t target_pitch_bytes, const void* source,
                                              std::size_t source_pitch_bytes, std::size_t row_bytes, std::size_t rows,
                                              cudaMemcpyKind kind, cudaStream_t handle) {
    return call(__func__, {.stream = handle}, [&](Machine& machine) {
        require(row_bytes <= std::min(target_pitch_bytes, source_pitch_bytes), cudaErrorInvalidPitchValue);
        copy(machine, "cudaMemcpy2DAsync", target, source, row_bytes, kind, handle, false,
             {rows, target_pitch_bytes, source_pitch_bytes});
    });
}

STAND_IN_EXPORT cudaError_t cudaMemcpyPeerAsync(void* target, int target_device, const void* source, int source_device,
                                                std::size_t size_bytes, cudaStream_t handle) {
    return call(__func__, {.stream = handle}, [&](Machine& machine) {
        for (const auto& [data, device] :
             {std::pair<const void*, int>{target, target_device}, {source, source_device}}) {
            machine.require_device(device);
            machine.require_alive(device);
            const auto block = machine.memory.find(data);
            require(!block || block->device == device);
        }
        copy(machine, "cudaMemcpyPeerAsync", target, source, size_bytes, cudaMemcpyDeviceToDevice, handle, false);
    });
}

STAND_IN_EXPORT cudaError_t cudaMemset(void* target, int value, std::size_t size_bytes) {
    return set_bytes(__func__, target, value, size_bytes, nullptr);
}

STAND_IN_EXPORT cudaError_t cudaMemsetAsync(void* target, int value, std::size_t size_bytes, cudaStream_t handle) {
    return set_bytes(__func__, target, value, size_bytes, handle);
}

// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
