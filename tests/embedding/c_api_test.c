// The C API, from C.
#include <errno.h>
#include <pthread.h>
#include <rwflow.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// What programs are compiled against. A change here breaks them.
_Static_assert(sizeof(void*) != 8 ||
                   (sizeof(rwflow_access) == 24 && offsetof(rwflow_access, mode) == 16 &&
                    offsetof(rwflow_engine_options, budget_bytes) == 40 &&
                    offsetof(rwflow_engine_options, log_data) == 64 && offsetof(rwflow_push_options, group) == 40 &&
                    offsetof(rwflow_push_options, release) == 64),
               "a field has moved");
_Static_assert(RWFLOW_OPERATION_FAILED == -1 && RWFLOW_OTHER_ERROR == -11 && RWFLOW_PRODUCE == 4, "renumbered");

static rwflow_engine* engine;
static rwflow_error* error;

static void check(int holds, const char* text, int line) {
    if (!holds) {
        fprintf(stderr, "line %d: %s\n%s\n", line, text, rwflow_error_message(error));
        _Exit(1);
    }
}
#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) CHECK((call) == RWFLOW_OK)
#define FAILS(call, status, text) (CHECK((call) == (status)), expect_error(status, text, __LINE__))
#define FAILS_BY(call, cause, text) (CHECK((call) == RWFLOW_OPERATION_FAILED), expect_error(cause, text, __LINE__))
#define ON_VAR(handle, how) (&(rwflow_access){.var = (handle), .mode = RWFLOW_##how})
#define ON_BUFFER(handle, how) (&(rwflow_access){.buffer = (handle), .mode = RWFLOW_##how})
#define WITH(...) (&(rwflow_push_options){RWFLOW_HERE, __VA_ARGS__})

static void expect_error(rwflow_status cause, const char* text, int line) {
    check(rwflow_error_cause(error) == cause && strstr(rwflow_error_message(error), text) != NULL, text, line);
    rwflow_error_destroy(error);
    error = NULL;
}

static rwflow_var* new_var(void) {
    rwflow_var* var = NULL;
    OK(rwflow_var_create(engine, "v", &var, &error));
    return var;
}

static int count(void* data, rwflow_context* context) {
    ++*(int*)data;
    return rwflow_context_worker(context) < 0 || rwflow_context_cancelled(context) || rwflow_context_stream(context) ||
           rwflow_context_data(context, 0);
}
static void add_ten(void* data) { *(int*)data += 10; }
static int fail(void* message, rwflow_context* context) {
    return message != NULL ? rwflow_context_fail(context, 7, message) : 8;
}

// An operation that stays open. On every executor it has started once `open_gate` returns.
static rwflow_completion* _Atomic gate;
static int keep(void* data, rwflow_context* context, rwflow_completion* done) {
    (void)data, (void)context;
    gate = done;
    return 0;
}
static rwflow_completion* open_gate(const rwflow_access* access) {
    gate = NULL;
    OK(rwflow_push_async(engine, keep, NULL, access, 1, NULL, &error));
    while (gate == NULL) {
        CHECK(rwflow_wait(engine, access, 0.001, &error) == RWFLOW_NOT_READY && error == NULL);
    }
    return gate;
}

static int shift_in(void* data, rwflow_context* context) {
    (void)context;
    *(int*)data = *(int*)data * 2 + 1;
    return 0;
}
static void order(void) {
    rwflow_var* vars[12];
    rwflow_access all[12];
    for (int i = 0; i < 12; ++i) {
        vars[i] = new_var();
        all[i] = *ON_VAR(vars[i], WRITE);
    }
    int value = 0, expected = 0;
    for (size_t i = 1; i <= 12; ++i) {
        OK(rwflow_push(engine, i % 2 ? count : shift_in, &value, all, i, NULL, &error));
        expected = i % 2 ? expected + 1 : expected * 2 + 1;
    }
    OK(rwflow_wait(engine, ON_VAR(vars[11], READ), RWFLOW_FOREVER, &error));
    CHECK(value == expected);
    OK(rwflow_wait_all(engine, RWFLOW_FOREVER, &error));
    for (int i = 0; i < 12; ++i) {
        CHECK(rwflow_var_version(vars[i]) == (uint64_t)(12 - i));
        rwflow_var_destroy(vars[i]);
    }
}

static int note_error(void* data, rwflow_context* context) {
    rwflow_error* seen = NULL;
    *(int*)data = rwflow_context_error(context, &seen) == RWFLOW_OPERATION_FAILED ? rwflow_error_code(seen) : 0;
    rwflow_error_destroy(seen);
    return 0;
}
static int wait_for_itself(void* data, rwflow_context* context) {
    (void)data, (void)context;
    return rwflow_wait_all(engine, RWFLOW_FOREVER, NULL) != RWFLOW_DEADLOCK ||
           rwflow_engine_destroy(engine) != RWFLOW_DEADLOCK;
}
static void errors(void) {
    rwflow_var* var = new_var();
    const rwflow_access* writing = ON_VAR(var, WRITE);
    int skipped = 0, noted = 0;
    const int line = __LINE__ + 1;
    OK(rwflow_push(engine, fail, "no data", writing, 1, WITH(.name = "load"), &error));
    OK(rwflow_push(engine, count, &skipped, writing, 1, WITH(.release = add_ten), &error));
    OK(rwflow_push(engine, note_error, &noted, ON_VAR(var, READ), 1, WITH(.always = 1), &error));
    CHECK(rwflow_wait(engine, writing, RWFLOW_FOREVER, &error) == RWFLOW_OPERATION_FAILED);
    CHECK(rwflow_error_code(error) == 7 && strcmp(rwflow_error_operation(error), "load") == 0);
    CHECK(rwflow_error_line(error) == line && strcmp(rwflow_error_file(error), __FILE__) == 0);
    expect_error(RWFLOW_BODY_FAILED, "no data", __LINE__);
    CHECK(skipped == 10 && noted == 7);
    CHECK(rwflow_wait(engine, writing, RWFLOW_FOREVER, NULL) == RWFLOW_OPERATION_FAILED);
    OK(rwflow_clear_error(engine, writing, &error));
    OK(rwflow_wait(engine, writing, RWFLOW_FOREVER, &error));

    OK(rwflow_push(engine, fail, NULL, NULL, 0, NULL, &error));
    FAILS_BY(rwflow_wait_all(engine, RWFLOW_FOREVER, &error), RWFLOW_BODY_FAILED, "the code 8");
    OK(rwflow_push(engine, wait_for_itself, NULL, NULL, 0, NULL, &error));
    OK(rwflow_wait_all(engine, RWFLOW_FOREVER, &error));
    rwflow_var_destroy(var);
}

static void* settle(void* done) {
    rwflow_completion_settle(done, 0, NULL);
    return NULL;
}
static void completions_and_groups(void) {
    rwflow_var* var = new_var();
    const rwflow_access* writing = ON_VAR(var, WRITE);
    rwflow_completion* done = open_gate(writing);
    rwflow_group* group = NULL;
    int runs = 0;
    OK(rwflow_group_create(engine, NULL, &group, &error));
    OK(rwflow_push(engine, count, &runs, ON_VAR(var, READ), 1, WITH(.group = group, .release = add_ten), &error));
    CHECK(rwflow_group_wait(group, 0, &error) == RWFLOW_NOT_READY);
    rwflow_group_cancel(group);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, settle, done) == 0 && pthread_join(thread, NULL) == 0);
    FAILS_BY(rwflow_group_wait(group, RWFLOW_FOREVER, &error), RWFLOW_CANCELLED, "cancelled");
    CHECK(runs == 10);

    rwflow_completion_settle(open_gate(writing), 5, "no reply");
    FAILS_BY(rwflow_wait(engine, writing, RWFLOW_FOREVER, &error), RWFLOW_BODY_FAILED, "no reply");
    rwflow_group_destroy(group);
    rwflow_var_destroy(var);
}

static int fill(void* byte, rwflow_context* context) {
    memset(rwflow_context_data(context, 0), *(const char*)byte, rwflow_context_size(context, 0));
    return 0;
}
static int fill_later(void* byte, rwflow_context* context, rwflow_completion* done) {
    rwflow_completion_settle(done, fill(byte, context), NULL);
    return 0;
}
// From access 1 to access 2, without its first byte.
static int copy_tail(void* data, rwflow_context* context) {
    (void)data;
    const size_t size = rwflow_context_size(context, 1) - 1;
    void* out = NULL;
    if (rwflow_context_data(context, 0) || rwflow_context_data(context, 2) || rwflow_context_data(context, 3)) {
        return 1;
    }
    if (rwflow_context_allocate(context, 2, size, &out, NULL) == RWFLOW_OK) {
        memcpy(out, (const char*)rwflow_context_data(context, 1) + 1, size);
    }
    return 0;
}
static void mark_released(void* memory) { ((char*)memory)[0] = 'r'; }
static void buffers(void) {
    rwflow_buffer *whole, *left, *right, *tail, *huge, *wrapped, *none;
    rwflow_guard* guard;
    rwflow_var* var = new_var();
    OK(rwflow_buffer_create(engine, 5, "whole", &whole, &error));
    FAILS_BY(rwflow_guard_create(whole, &guard, &error), RWFLOW_INVALID_STATE, "\"whole\"");
    OK(rwflow_buffer_slice(whole, 0, 2, &left, &error));
    OK(rwflow_buffer_slice(whole, 2, 3, &right, &error));
    FAILS(rwflow_buffer_slice(whole, 2, 4, &none, &error), RWFLOW_INVALID_ARGUMENT, "whole");
    CHECK(guard == NULL && none == NULL);
    OK(rwflow_buffer_create(engine, RWFLOW_UNSIZED, "tail", &tail, &error));
    OK(rwflow_push(engine, fill, "a", ON_BUFFER(left, OVERWRITE), 1, NULL, &error));
    OK(rwflow_push_async(engine, fill_later, "b", ON_BUFFER(right, OVERWRITE), 1, NULL, &error));
    rwflow_access three[] = {*ON_VAR(var, WRITE), *ON_BUFFER(whole, READ), *ON_BUFFER(tail, PRODUCE)};
    OK(rwflow_push(engine, copy_tail, NULL, three, 3, NULL, &error));
    OK(rwflow_guard_create(tail, &guard, &error));
    CHECK(rwflow_guard_size(guard) == 4 && memcmp(rwflow_guard_data(guard), "abbb", 4) == 0);
    rwflow_guard_destroy(guard);
    OK(rwflow_wait(engine, &three[0], RWFLOW_FOREVER, &error));
    CHECK(rwflow_var_version(var) == 1);
    FAILS(rwflow_try_push(engine, fill, "c", three, 3, NULL, &error), RWFLOW_INVALID_ARGUMENT, "no buffers");

    OK(rwflow_buffer_create(engine, 2 << 20, NULL, &huge, &error));
    OK(rwflow_push(engine, fill, "c", ON_BUFFER(huge, OVERWRITE), 1, NULL, &error));
    FAILS_BY(rwflow_wait(engine, ON_BUFFER(huge, READ), RWFLOW_FOREVER, &error), RWFLOW_OUT_OF_MEMORY, "budget");
    OK(rwflow_clear_error(engine, ON_BUFFER(huge, WRITE), &error));

    static char mine[2];
    OK(rwflow_buffer_wrap(engine, mine, sizeof mine, mark_released, mine, NULL, &wrapped, &error));
    char owner_of_nothing = 0;
    OK(rwflow_buffer_wrap(engine, NULL, 0, mark_released, &owner_of_nothing, NULL, &none, &error));
    rwflow_buffer_destroy(none);
    CHECK(owner_of_nothing == 'r');
    OK(rwflow_push(engine, fill, "d", ON_BUFFER(wrapped, WRITE), 1, NULL, &error));
    rwflow_buffer* made[] = {whole, left, right, tail, huge, wrapped};
    for (int i = 0; i < 6; ++i) {
        rwflow_buffer_destroy(made[i]);
    }
    OK(rwflow_wait_all(engine, RWFLOW_FOREVER, &error));
    OK(rwflow_engine_shutdown(engine, RWFLOW_FOREVER, &error));
    CHECK(mine[0] == 'r' && mine[1] == 'd');
    rwflow_var_destroy(var);
}

static void bad_arguments(void) {
    rwflow_var* var = new_var();
    int calls = 0;
    const rwflow_push_options* releasing = WITH(.release = add_ten);
#define REFUSED(call, text) FAILS(call, RWFLOW_INVALID_ARGUMENT, text)
    REFUSED(rwflow_push(NULL, count, &calls, NULL, 0, releasing, &error), "cannot call rwflow_push: engine is null");
    REFUSED(rwflow_push(engine, NULL, &calls, NULL, 0, releasing, &error), "body is null");
    REFUSED(rwflow_push(engine, count, &calls, NULL, 1, releasing, &error), "accesses is null");
    REFUSED(rwflow_push(engine, count, &calls, ON_VAR(NULL, READ), 1, releasing, &error), "either a var or a buffer");
    REFUSED(rwflow_push(engine, count, &calls, ON_VAR(var, PRODUCE), 1, releasing, &error), "mode of a var is 4");
    REFUSED(rwflow_push(engine, count, &calls, NULL, 0, WITH(.lane = 256), &error), "lane is 256");
    REFUSED(rwflow_push(engine, count, &calls, NULL, 0, WITH(.device = "tpu"), &error), "tpu");
    REFUSED(rwflow_push(engine, count, &calls, NULL, 0, &(rwflow_push_options){.name = "x"}, &error), "struct_size");
    REFUSED(rwflow_wait(engine, NULL, 0, &error), "access is null");
    REFUSED(rwflow_var_create(engine, NULL, NULL, &error), "is null");
    FAILS(rwflow_push(engine, count, &calls, NULL, 0, WITH(.device = "cuda:31"), &error), RWFLOW_GPU_ERROR, "cuda:31");
    CHECK(calls == 50);

    rwflow_engine* other = engine;
    rwflow_engine_options options = {.struct_size = sizeof options, .workers = -1};
    REFUSED(rwflow_engine_create(&options, &other, &error), "workers");
    options.workers = 1, options.stack_bytes = (size_t)1 << 60;
    CHECK(rwflow_engine_create(&options, &other, &error) == RWFLOW_SYSTEM_ERROR && other == NULL);
    CHECK(rwflow_error_code(error) == EAGAIN || rwflow_error_code(error) == ENOMEM);
    expect_error(RWFLOW_SYSTEM_ERROR, "cannot start a thread", __LINE__);
    OK(rwflow_engine_create(NULL, &other, &error));
    REFUSED(rwflow_push(other, count, &calls, ON_VAR(var, READ), 1, releasing, &error), "another engine");
    CHECK(calls == 60);
    OK(rwflow_engine_destroy(other));
    OK(rwflow_engine_destroy(NULL));
    rwflow_var_destroy(var);
}

static void options_of_other_releases(void) {
    struct older {
        size_t struct_size;
        int32_t workers, schedule;
    }* older = malloc(sizeof *older);
    *older = (struct older){sizeof *older, 3, RWFLOW_SCHEDULE_THREADED};
    OK(rwflow_engine_create((const rwflow_engine_options*)(void*)older, &engine, &error));
    free(older);
    CHECK(rwflow_engine_workers(engine) == 3);

    struct {
        rwflow_push_options known;
        uint64_t added;
    } newer = {{.struct_size = sizeof newer}, 0};
    int runs = 0;
    OK(rwflow_push(engine, count, &runs, NULL, 0, &newer.known, &error));
    newer.added = 1;
    newer.known.release = mark_released;
    char refused = 0;
    REFUSED(rwflow_push(engine, count, &refused, NULL, 0, &newer.known, &error), rwflow_version());
    CHECK(refused == 'r');
    newer.known.struct_size = sizeof(void*);
    REFUSED(rwflow_push(engine, count, &runs, NULL, 0, &newer.known, &error), "struct_size");
    OK(rwflow_engine_destroy(engine));
    CHECK(runs == 1);
}

static void note_log(void* data, int32_t level, const char* message) {
    *(int*)data += level == RWFLOW_LOG_ERROR && strstr(message, "unseen") != NULL;
}
static void limits_and_shutdown(void) {
    int logged = 0, runs = 0, pushed = 0;
    const rwflow_engine_options options = {
        .struct_size = sizeof options, .max_pending_ops = 16, .log = note_log, .log_data = &logged};
    OK(rwflow_engine_create(&options, &engine, &error));
    rwflow_var* var = new_var();
    const rwflow_access* writing = ON_VAR(var, WRITE);
    OK(rwflow_push(engine, fail, "unseen", NULL, 0, NULL, &error));
    rwflow_completion* done = open_gate(writing);
    rwflow_status status;
    while ((status = rwflow_try_push(engine, count, &runs, writing, 1, WITH(.release = add_ten), &error)) == 0) {
        ++pushed;
    }
    CHECK(status == RWFLOW_NOT_READY && pushed > 0 && pushed < 1000);
    OK(rwflow_engine_shutdown(engine, 0, &error));
    CHECK(runs == 10 * pushed);
    FAILS_BY(rwflow_wait(engine, writing, 0, &error), RWFLOW_ABANDONED, "shut down");
    FAILS(rwflow_push(engine, count, &runs, NULL, 0, NULL, &error), RWFLOW_INVALID_STATE, "shut down");
    OK(rwflow_engine_destroy(engine));
    CHECK(logged == 1);
    rwflow_completion_settle(done, 0, NULL);
    rwflow_var_destroy(var);
}

int main(void) {
    for (int32_t schedule = RWFLOW_SCHEDULE_THREADED; schedule <= RWFLOW_SCHEDULE_SEEDED; ++schedule) {
        const rwflow_engine_options options = {
            .struct_size = sizeof options, .workers = 2, .schedule = schedule, .seed = 1, .budget_bytes = 1 << 20};
        OK(rwflow_engine_create(&options, &engine, &error));
        order();
        errors();
        completions_and_groups();
        bad_arguments();
        buffers();
        OK(rwflow_engine_destroy(engine));
    }
    options_of_other_releases();
    limits_and_shutdown();
    return 0;
}
