// Counts the primes below a million through the C API: the parts of a buffer are sieved in parallel.
#include <rwflow.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LIMIT = 1000000, PARTS = 10, PART_SIZE = LIMIT / PARTS };

static rwflow_error* error;

static void check(rwflow_status status) {
    if (status < 0) {
        fprintf(stderr, "%s\n", rwflow_error_message(error));
        exit(1);
    }
}

static int sieve(void* data, rwflow_context* context) {
    const long first = *(const long*)data;
    char* is_prime = rwflow_context_data(context, 0);
    memset(is_prime, 1, PART_SIZE);
    memset(is_prime, 0, first == 0 ? 2 : 0);
    for (long factor = 2; factor * factor < first + PART_SIZE; ++factor) {
        const long multiple = (first + factor - 1) / factor;
        for (long n = (multiple > factor ? multiple : factor) * factor; n < first + PART_SIZE; n += factor) {
            is_prime[n - first] = 0;
        }
    }
    return 0;
}

static int count(void* total, rwflow_context* context) {
    const char* is_prime = rwflow_context_data(context, 0);
    for (size_t n = 0, size = rwflow_context_size(context, 0); n < size; ++n) {
        *(long*)total += is_prime[n];
    }
    return 0;
}

int main(void) {
    rwflow_engine* engine;
    rwflow_buffer* numbers;
    rwflow_var* counted;
    long firsts[PARTS], total = 0;
    check(rwflow_engine_create(NULL, &engine, &error));
    check(rwflow_buffer_create(engine, LIMIT, "numbers", &numbers, &error));
    check(rwflow_var_create(engine, "total", &counted, &error));

    for (int i = 0; i < PARTS; ++i) {
        rwflow_buffer* part;
        firsts[i] = (long)i * PART_SIZE;
        check(rwflow_buffer_slice(numbers, (size_t)firsts[i], PART_SIZE, &part, &error));
        const rwflow_access filling = {.buffer = part, .mode = RWFLOW_OVERWRITE};
        check(rwflow_push(engine, sieve, &firsts[i], &filling, 1, NULL, &error));
        rwflow_buffer_destroy(part);  // Its operation still gets it.
    }
    const rwflow_access accesses[] = {{.buffer = numbers, .mode = RWFLOW_READ}, {.var = counted, .mode = RWFLOW_WRITE}};
    const rwflow_push_options options = {RWFLOW_HERE, .name = "count"};
    check(rwflow_push(engine, count, &total, accesses, 2, &options, &error));
    check(rwflow_wait(engine, &accesses[1], RWFLOW_FOREVER, &error));
    printf("%ld primes\n", total);

    rwflow_var_destroy(counted);
    rwflow_buffer_destroy(numbers);
    return rwflow_engine_destroy(engine);
}
