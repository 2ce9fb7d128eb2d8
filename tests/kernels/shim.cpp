// Runs the unchanged CUDA kernels on the CPU: a thread for each of a block's threads, one block after another.
#include <barrier>
#include <cstdint>
#include <cstring>
#include <thread>
#include <vector>

struct Index { unsigned x, y; };
static thread_local Index threadIdx, blockIdx;
static Index blockDim, gridDim;
static std::barrier<> *block_barrier;
#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads, blocks)
static void __syncthreads() { block_barrier->arrive_and_wait(); }

#include KERNELS

template <class... Parameters> static void call(void (*kernel)(Parameters...), const uint64_t *arguments) {
    [&]<size_t... I>(std::index_sequence<I...>) { kernel((Parameters)arguments[I]...); }(std::index_sequence_for<Parameters...>{});
}

extern "C" void launch(const char *name, unsigned columns, unsigned rows, unsigned threads, const uint64_t *arguments) {
    gridDim = {columns, rows}, blockDim = {threads, 1};
    std::barrier<> barrier(threads), between_blocks(threads);
    block_barrier = &barrier;
    std::vector<std::jthread> block;
    for (unsigned thread = 0; thread < threads; thread++)
        block.emplace_back([&, thread] {
            for (unsigned index = 0; index < columns * rows; index++) {
                threadIdx = {thread, 0}, blockIdx = {index % columns, index / columns};
                if (!strcmp(name, "find_candidates")) call(find_candidates, arguments);
                if (!strcmp(name, "grow_seeds")) call(grow_seeds, arguments);
                if (!strcmp(name, "match_queries")) call(match_queries, arguments);
                if (!strcmp(name, "score_hypotheses")) call(score_hypotheses, arguments);
                between_blocks.arrive_and_wait();
            }
        });
}

#ifdef REPLAY
// For the sanitizers: reads allocations and launches from standard input, and writes the allocations back.
// Each allocation is its own heap block, so that AddressSanitizer sees a step outside it.
#include <cstdio>
static uint64_t number() { uint64_t value = 0; return fread(&value, 8, 1, stdin) ? value : 0; }

int main() {
    std::vector<std::vector<char>> blocks(number());
    for (auto &block : blocks) {
        block.resize(number());
        if (!fread(block.data(), block.size(), 1, stdin)) return 1;
    }
    for (uint64_t pointers = number(); pointers--;) {
        char *place = blocks[number()].data();
        place += number();
        char *target = blocks[number()].data();
        memcpy(place, &target, 8);
    }
    for (uint64_t launches = number(); launches--;) {
        char name[32];
        if (!fread(name, sizeof name, 1, stdin)) return 1;
        uint64_t columns = number(), rows = number(), threads = number(), arguments[8];
        for (uint64_t count = number(), k = 0; k < count; k++)
            arguments[k] = number() ? (uint64_t)blocks[number()].data() : number();
        launch(name, columns, rows, threads, arguments);
    }
    for (auto &block : blocks) fwrite(block.data(), block.size(), 1, stdout);
}
#endif
