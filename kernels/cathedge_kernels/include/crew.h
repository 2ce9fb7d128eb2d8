/* Sharing a network's layers, or other tasks, among threads. The caller works too, and never waits for a helper that has not begun. */
#ifndef CATHEDGE_CREW_H
#define CATHEDGE_CREW_H

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

#include "convolution.h"

enum { CE_MOST_LAYERS = 64, CE_MOST_HELPERS = 7, CE_PATIENCE_NS = 1000000 };

typedef struct {
    ce_layer layers[CE_MOST_LAYERS + 1]; /* the one after the last holds only the number of tasks */
    int count, helper_count, avoided, owner;
    pthread_t helpers[CE_MOST_HELPERS];
    cpu_set_t cores;
    void (*job)(void *, int); /* if set, the tasks are calls of this, in any order, and not layers */
    void *its_data;
    sem_t wake;
    atomic_int leaving, roused;
    char apart[64];
    atomic_int untaken, done; /* counted down, so that a helper left over from the last run takes nothing */
    atomic_int taken[2][CE_MOST_LAYERS];
} ce_crew;

static void ce_await(ce_crew *crew, int tasks) {
    for (int spins = 0; atomic_load_explicit(&crew->done, memory_order_acquire) < tasks; spins++)
        if (spins > 20000) sched_yield();
}

/* The caller takes each layer from the top and the helpers from the bottom, so that rows stay in one core's cache. */
static void ce_work(ce_crew *crew, int helping) {
    for (int left; (left = atomic_fetch_sub(&crew->untaken, 1)) > 0;) {
        if (crew->job) {
            crew->job(crew->its_data, left - 1);
            atomic_fetch_add(&crew->done, 1);
            continue;
        }
        int task = crew->layers[crew->count].first_task - left;
        const ce_layer *layer = crew->layers;
        while (layer[1].first_task <= task) layer++;
        int nth = atomic_fetch_add(&crew->taken[helping][layer - crew->layers], 1);
        ce_await(crew, layer->first_task);
        ce_convolve(layer, helping ? layer[1].first_task - 1 - nth : layer->first_task + nth);
        atomic_fetch_add(&crew->done, 1);
    }
}

static long ce_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void *ce_help(void *its_crew) {
    ce_crew *crew = its_crew;
    while (!atomic_load(&crew->leaving)) {
        if (sem_wait(&crew->wake)) continue;
        for (long until = ce_nanoseconds() + CE_PATIENCE_NS; atomic_load(&crew->untaken) <= 0 && ce_nanoseconds() < until;) continue;
        atomic_store(&crew->roused, 0);
        ce_work(crew, 1);
    }
    return NULL;
}

static void ce_hire(ce_crew *crew, int helpers) {
    sem_init(&crew->wake, 0, 0);
    sched_getaffinity(0, sizeof(cpu_set_t), &crew->cores);
    crew->avoided = -1, crew->owner = getpid();
    while (crew->helper_count < helpers && crew->helper_count < CE_MOST_HELPERS &&
           !pthread_create(crew->helpers + crew->helper_count, NULL, ce_help, crew))
        crew->helper_count++;
}

static int ce_helpers(const ce_crew *crew) { return crew->owner == getpid() ? crew->helper_count : 0; /* none after a fork */ }

static void ce_rouse(ce_crew *crew) {
    if (atomic_exchange(&crew->roused, 1)) return;
    int helpers = ce_helpers(crew), core = sched_getcpu();
    for (int helper = 0; helper < helpers; helper++) {
        if (core != crew->avoided) { /* Linux would wake it on the caller's own core rather than on a sleeping one */
            cpu_set_t others = crew->cores;
            CPU_CLR(core, &others);
            pthread_setaffinity_np(crew->helpers[helper], sizeof(others), &others);
        }
        sem_post(&crew->wake);
    }
    crew->avoided = core;
}

static void ce_share(ce_crew *crew, void (*job)(void *, int), void *its_data, int tasks) {
    crew->job = job, crew->its_data = its_data;
    atomic_store(&crew->done, 0);
    int waited_for = atomic_load(&crew->roused);
    atomic_store(&crew->untaken, tasks);
    if (!waited_for) ce_rouse(crew);
    ce_work(crew, 0);
    ce_await(crew, tasks);
}

static void ce_run(ce_crew *crew) {
    memset(crew->taken, 0, sizeof(crew->taken));
    ce_share(crew, NULL, NULL, crew->layers[crew->count].first_task);
}

static void ce_dismiss(ce_crew *crew) {
    atomic_store(&crew->leaving, 1);
    for (int helper = 0; helper < ce_helpers(crew); helper++) sem_post(&crew->wake);
    for (int helper = 0; helper < ce_helpers(crew); helper++) pthread_join(crew->helpers[helper], NULL);
}

#endif
