// What ThreadSanitizer is told. The stand-in's one lock would order all threads that call CUDA, and hide their races.
#pragma once

// Weak: they exist only in a process that has the sanitizer.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreSyncBegin(const char*, int);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreSyncEnd(const char*, int);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesBegin(const char*, int);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesEnd(const char*, int);
[[gnu::weak, gnu::visibility("default")]] void AnnotateHappensBefore(const char*, int, const void*);
[[gnu::weak, gnu::visibility("default")]] void AnnotateHappensAfter(const char*, int, const void*);
}
// NOLINTEND(readability-identifier-naming)

namespace stand_in::sanitizer {

/// Hides this thread's reads, writes and synchronisation.
inline void hide() {
    if (AnnotateIgnoreSyncBegin != nullptr) {
        AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
        AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
    }
}

inline void show() {
    if (AnnotateIgnoreSyncEnd != nullptr) {
        AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
        AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
    }
}

/// These two are called while hidden.
inline void release(const void* object) {
    if (AnnotateHappensBefore != nullptr) {
        AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
        AnnotateHappensBefore(__FILE__, __LINE__, object);
        AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
    }
}

inline void acquire(const void* object) {
    if (AnnotateHappensAfter != nullptr) {
        AnnotateIgnoreSyncEnd(__FILE__, __LINE__);
        AnnotateHappensAfter(__FILE__, __LINE__, object);
        AnnotateIgnoreSyncBegin(__FILE__, __LINE__);
    }
}

}  // namespace stand_in::sanitizer
